/* A hash table from nonzero 64-bit keys to 64-bit values, for the path of every event. It never calls malloc. */
#pragma once

#include "track/base/hash.h"
#include "track/base/system.h"

struct table_entry {
    uint64_t key, value;
};

/* All zeroes is an empty table. */
struct table {
    struct table_entry *entries;
    size_t capacity, count, limit;
};

/* For large tables, in which walking the page tables would cost more than the rest of a lookup. Like pages_map(). */
void *pages_map_huge(size_t size);

void table_deinit(struct table *table);
bool table_grow(struct table *table);

static inline size_t table_home(const struct table *table, uint64_t key)
{
    return (size_t)((unsigned __int128)(key * 0x9e3779b97f4a7c15) * table->capacity >> 64);
}

static inline size_t table_next(const struct table *table, size_t index)
{
    return index + 1 == table->capacity ? 0 : index + 1;
}

/* The key's entry, or the empty one where it belongs. */
static inline struct table_entry *table_probe(const struct table *table, uint64_t key)
{
    size_t index = table_home(table, key);
    while (table->entries[index].key != key && table->entries[index].key)
        index = table_next(table, index);
    return &table->entries[index];
}

static inline void table_prefetch(const struct table *table, uint64_t key)
{
    /* A probe or a removal often runs on into the next cache line. */
    uintptr_t home = (uintptr_t)table->entries + table_home(table, key) * sizeof *table->entries;
    __builtin_prefetch((const void *)home);
    __builtin_prefetch((const void *)(home + 3 * sizeof *table->entries));
}

/* An entry is valid until the next insertion or removal. */
static inline struct table_entry *table_find(const struct table *table, uint64_t key)
{
    if (UNLIKELY(!table->count))
        return NULL;
    struct table_entry *entry = table_probe(table, key);
    return entry->key ? entry : NULL;
}

/* Finds the key, or adds it with the value 0. Returns NULL when out of memory. */
static inline struct table_entry *table_insert(struct table *table, uint64_t key, bool *added)
{
    if (UNLIKELY(table->count == table->limit) && !table_grow(table))
        return NULL;
    struct table_entry *entry = table_probe(table, key);
    *added = !entry->key;
    table->count += *added;
    entry->key = key;
    return entry;
}

/* Moves later entries back into the gap, so that a table which turns over never slows down. */
static inline void table_remove(struct table *table, struct table_entry *entry)
{
    size_t gap = (size_t)(entry - table->entries);
    for (size_t index = table_next(table, gap); table->entries[index].key; index = table_next(table, index)) {
        size_t home = table_home(table, table->entries[index].key);
        if (index - home >= index - gap) {
            table->entries[gap] = table->entries[index];
            gap = index;
        }
    }
    table->entries[gap] = (struct table_entry){0};
    table->count--;
}
