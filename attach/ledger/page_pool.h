/*
 * Hands out runs of pages that lie on huge pages. In a large ledger, walking the page tables would otherwise cost more
 * than the rest of a lookup.
 */
#pragma once

#include "attach/base/memory.h"

#include <stdbool.h>

enum { PAGE_POOL_REGION_BYTES = 32 << 20 };

/* All zeroes is an empty pool. */
struct page_pool {
    ARRAY(struct page_region) regions;
};

void page_pool_deinit(struct page_pool *pool);

/* Zeroed pages. The size is a multiple of the page size, and at most a region's. */
void *page_pool_take(struct page_pool *pool, size_t size);

/* With `releases`, the system gets the memory back. Otherwise it stays ready for the next taker. */
void page_pool_give_back(struct page_pool *pool, void *pages, size_t size, bool releases);
