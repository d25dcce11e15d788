#include "track/table.h"

#include <sys/mman.h>

enum {
    ENTRIES_PER_PAGE = PAGE_BYTES / sizeof(struct table_entry),
    /* Up to here a table stays sparse, which saves mispredicted probes. Beyond, memory matters more. */
    SPARSE_CAPACITY = 16384,
};

void table_deinit(struct table *table)
{
    pages_unmap(table->entries, table->capacity * sizeof *table->entries);
    *table = (struct table){0};
}

bool table_grow(struct table *table)
{
    size_t capacity = (table->capacity * 3 / 2 / ENTRIES_PER_PAGE + 1) * ENTRIES_PER_PAGE;
    struct table grown = {
        .entries = pages_map(capacity * sizeof *table->entries),
        .capacity = capacity,
        .count = table->count,
        .limit = capacity <= SPARSE_CAPACITY ? capacity / 4 : capacity * 7 / 10,
    };
    if (!grown.entries)
        return false;
    SYSCALL(SYS_madvise, grown.entries, capacity * sizeof *table->entries, MADV_HUGEPAGE);
    for (size_t i = 0; i < table->capacity; i++)
        if (table->entries[i].key)
            *table_probe(&grown, table->entries[i].key) = table->entries[i];
    table_deinit(table);
    *table = grown;
    return true;
}
