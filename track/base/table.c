#include "track/base/table.h"

#include <sys/mman.h>

enum {
    ENTRIES_PER_PAGE = PAGE_BYTES / sizeof(struct table_entry),
    ENTRIES_PER_HUGE_PAGE = HUGE_PAGE_BYTES / sizeof(struct table_entry),
    /* Up to here a table stays sparse, which saves mispredicted probes. Beyond, memory matters more. */
    SPARSE_CAPACITY = 16384,
};

void *pages_map_huge(size_t size)
{
    if (size < HUGE_PAGE_BYTES)
        return pages_map(size);
    char *pages = pages_map(size + HUGE_PAGE_BYTES);
    if (!pages)
        return NULL;
    size_t gap = -(uintptr_t)pages % HUGE_PAGE_BYTES;
    pages_unmap(pages, gap);
    pages_unmap(pages + gap + size, HUGE_PAGE_BYTES - gap);
    SYSCALL(SYS_madvise, pages + gap, size, MADV_HUGEPAGE);
    return pages + gap;
}

void table_deinit(struct table *table)
{
    pages_unmap(table->entries, table->capacity * sizeof *table->entries);
    *table = (struct table){0};
}

bool table_grow(struct table *table)
{
    size_t capacity = (table->capacity * 3 / 2 / ENTRIES_PER_PAGE + 1) * ENTRIES_PER_PAGE;
    if (capacity > SPARSE_CAPACITY && capacity < ENTRIES_PER_HUGE_PAGE)
        capacity = ENTRIES_PER_HUGE_PAGE;
    struct table grown = {
        .entries = pages_map_huge(capacity * sizeof *table->entries),
        .capacity = capacity,
        .count = table->count,
        .limit = capacity <= SPARSE_CAPACITY ? capacity / 4 : capacity * 7 / 10,
    };
    if (!grown.entries)
        return false;
    for (size_t i = 0; i < table->capacity; i++)
        if (table->entries[i].key)
            *table_probe(&grown, table->entries[i].key) = table->entries[i];
    table_deinit(table);
    *table = grown;
    return true;
}
