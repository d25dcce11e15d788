#include "attach/analysis/pages.h"

#include <stdlib.h>
#include <sys/param.h>

static int compare_extents(const void *left, const void *right)
{
    const struct extent *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

static void count_pages(struct page_density *density, uint64_t pages, uint64_t used_of_each, uint64_t page_size)
{
    if (used_of_each == 0)
        return;
    density->pages += (int64_t)pages;
    density->page_bytes += (int64_t)(pages * page_size);
    density->used_bytes += (int64_t)(pages * used_of_each);
    density->by_fill[(used_of_each * FILL_CLASSES - 1) / page_size] += (int64_t)pages;
}

void page_density_measure(struct page_density *density, extent_list *blocks, uint64_t page_size)
{
    if (blocks->count)
        qsort(blocks->items, blocks->count, sizeof *blocks->items, compare_extents);
    uint64_t page = 0, used = 0, at = 0;
    for (size_t i = 0; i < blocks->count; i++) {
        uint64_t end = blocks->items[i].end;
        for (at = MAX(at, blocks->items[i].start); at < end;) {
            if (at / page_size != page) {
                count_pages(density, 1, used, page_size);
                uint64_t whole = at % page_size ? 0 : (end - at) / page_size;
                count_pages(density, whole, page_size, page_size);
                at += whole * page_size;
                page = at / page_size;
                used = 0;
            }
            uint64_t part = MIN(end - at, page_size - at % page_size);
            used += part;
            at += part;
        }
    }
    count_pages(density, 1, used, page_size);
}

void page_density_add(struct page_density *sum, const struct page_density *density)
{
    sum->pages += density->pages;
    sum->page_bytes += density->page_bytes;
    sum->used_bytes += density->used_bytes;
    for (size_t i = 0; i < FILL_CLASSES; i++)
        sum->by_fill[i] += density->by_fill[i];
}
