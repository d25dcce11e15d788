#include "inject/pool.h"

#include <sys/mman.h>

static bool add_block(struct library_pool *pool, size_t piece_size)
{
    size_t total = 0;
    for (size_t i = 0; i < pool->block_count; i++)
        total += pool->blocks[i].size;
    size_t size = whole_pages((total / 2 / piece_size + 1) * piece_size);
    void *pages = pool->block_count < MAX_POOL_BLOCKS ? pages_map(size) : NULL;
    if (!pages)
        return false;
    /* Most of each piece is never touched, but a huge page would be resident as a whole. */
    SYSCALL(SYS_madvise, pages, size, MADV_NOHUGEPAGE);
    pool->blocks[pool->block_count] = (struct pool_block){(uintptr_t)pages, size};
    pool->used = 0;
    pool->block_count++;
    return true;
}

void *pool_take(struct library_pool *pool, size_t size)
{
    bool has_room = pool->block_count && pool->used + size <= pool->blocks[pool->block_count - 1].size;
    if (!has_room && !add_block(pool, size))
        return NULL;
    pool->used += size;
    return (void *)(pool->blocks[pool->block_count - 1].start + pool->used - size);
}

void pool_deinit(struct library_pool *pool)
{
    size_t count = pool->block_count, used = whole_pages(pool->used);
    /* Emptied first, for a child that another thread forks meanwhile. */
    pool->block_count = 0;
    if (count && used < pool->blocks[count - 1].size)
        pages_unmap((void *)(pool->blocks[count - 1].start + used), pool->blocks[count - 1].size - used);
}

void pool_describe(const struct library_pool *pool, struct own_range *ranges)
{
    for (size_t i = 0; i < pool->block_count; i++)
        own_range_set(&ranges[i], (const void *)pool->blocks[i].start, pool->blocks[i].size, true);
}
