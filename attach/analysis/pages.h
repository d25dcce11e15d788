/* How densely live blocks fill the pages that they touch. */
#pragma once

#include "attach/base/memory.h"

#include <stdint.h>

enum { FILL_CLASSES = 4 };

struct page_density {
    int64_t pages, page_bytes, used_bytes;
    int64_t by_fill[FILL_CLASSES]; /* Pages up to a quarter full, up to half, and so on. */
};

struct extent {
    uint64_t start, end;
};

typedef ARRAY(struct extent) extent_list;

/* Sorts the blocks, and adds them to `density`. */
void page_density_measure(struct page_density *density, extent_list *blocks, uint64_t page_size);

void page_density_add(struct page_density *sum, const struct page_density *density);
