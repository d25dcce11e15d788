/* Hands out private memory from a few mappings that grow with the demand, so that the recorder can measure them. */
#pragma once

#include "track/channel/channel.h"

enum { MAX_POOL_BLOCKS = 24 };

/* All zeroes is an empty pool. Guarded by process_lock(). */
struct library_pool {
    struct pool_block {
        uintptr_t start, size;
    } blocks[MAX_POOL_BLOCKS];
    size_t block_count;
    size_t used; /* Of the last block. */
};

/* Zeroed memory, or NULL. A pool serves one size. Where that is whole pages, each piece can be unmapped alone. */
void *pool_take(struct library_pool *pool, size_t size);

/* Unmaps what has not been taken, and leaves the rest to those who took it. */
void pool_deinit(struct library_pool *pool);

/* Fills in MAX_POOL_BLOCKS ranges. */
void pool_describe(const struct library_pool *pool, struct own_range *ranges);
