#include "attach/ledger/page_pool.h"

#include "track/base/table.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { REGION_PAGES = PAGE_POOL_REGION_BYTES / PAGE_BYTES };

struct page_region {
    char *start;
    size_t used_pages;
    size_t too_many_pages; /* No run this long is free. */
    bool *is_used;
};

static void unmap_region(struct page_region *region)
{
    pages_unmap(region->start, PAGE_POOL_REGION_BYTES);
    free(region->is_used);
}

void page_pool_deinit(struct page_pool *pool)
{
    for (size_t i = 0; i < pool->regions.count; i++)
        unmap_region(&pool->regions.items[i]);
    free(pool->regions.items);
}

/* Takes the first run that is long enough, or returns NULL. */
static char *take_from(struct page_region *region, size_t count)
{
    bool *end = region->is_used + REGION_PAGES;
    for (bool *run = region->is_used; count < region->too_many_pages && run;) {
        run = memchr(run, false, (size_t)(end - run));
        if (!run || (size_t)(end - run) < count)
            break;
        bool *obstacle = memchr(run, true, count);
        if (!obstacle) {
            memset(run, true, count);
            region->used_pages += count;
            return region->start + (run - region->is_used) * PAGE_BYTES;
        }
        run = obstacle;
    }
    region->too_many_pages = count < region->too_many_pages ? count : region->too_many_pages;
    return NULL;
}

void *page_pool_take(struct page_pool *pool, size_t size)
{
    for (size_t i = 0;; i++) {
        if (i == pool->regions.count)
            ARRAY_PUSH(&pool->regions, (struct page_region){.start = xchecked(pages_map_huge(PAGE_POOL_REGION_BYTES)),
                                                            .too_many_pages = SIZE_MAX,
                                                            .is_used = xcalloc(REGION_PAGES, sizeof(bool))});
        char *pages = take_from(&pool->regions.items[i], size / PAGE_BYTES);
        if (pages)
            return memset(pages, 0, size);
    }
}

void page_pool_give_back(struct page_pool *pool, void *pages, size_t size, bool releases)
{
    struct page_region *region = pool->regions.items;
    while ((uintptr_t)pages - (uintptr_t)region->start >= PAGE_POOL_REGION_BYTES)
        region++;
    size_t offset = (size_t)((char *)pages - region->start);
    memset(region->is_used + offset / PAGE_BYTES, false, size / PAGE_BYTES);
    region->used_pages -= size / PAGE_BYTES;
    region->too_many_pages = SIZE_MAX;
    if (releases && !region->used_pages) {
        unmap_region(region);
        *region = pool->regions.items[--pool->regions.count];
    } else if (releases) {
        madvise(pages, size, MADV_DONTNEED);
    }
}
