/*
 * A map from the addresses of live blocks to what is known of each. Every MiB of addresses that holds a block has a
 * hash table of its own, so the map grows and shrinks in small steps, and an entry needs only the low address bits.
 */
#pragma once

#include "attach/ledger/page_pool.h"
#include "track/base/table.h"

enum {
    RANGE_BITS = 20,
    BLOCK_MAP_DIRECTORIES = 8,
    BLOCK_MAP_CACHED_RANGES = 4096,
    BLOCK_THREAD_MASK = (1 << 24) - 1, /* Linux's thread ids have 22 bits at most. */
};

struct live_block {
    uint32_t kind;   /* The caller's number for its size and stack. */
    uint32_t birth;  /* A tick. */
    uint32_t thread; /* Within BLOCK_THREAD_MASK. */
};

struct __attribute__((packed)) block_entry {
    uint32_t tag; /* The offset in the range plus one, or 0 if the entry is empty. The top byte is the thread's. */
    uint16_t thread_low;
    uint32_t kind, birth;
};

struct block_range {
    uint64_t number;         /* Its addresses, shifted right by RANGE_BITS. */
    uint32_t capacity, room; /* `room` more blocks fit before it has to grow. */
    uint32_t limit;          /* Its blocks and its room together. */
    bool is_in_pool;
    struct block_entry *entries;
};

/* All zeroes is an empty map. */
struct block_map {
    /* Ranges by number. There are several so that each grows briefly. */
    struct table directories[BLOCK_MAP_DIRECTORIES];
    size_t count, capacity;            /* Of all ranges together. */
    size_t peak_count;                 /* As seen whenever a range grows. */
    size_t trim_directory, trim_index; /* Where trimming goes on. */
    size_t trimmed, moved_to_pool;     /* Entries freed in each way since the last malloc_trim() for it. */
    uint64_t needed_ms;                /* When most of the capacity was last seen in use. */
    struct page_pool pool;             /* For the large tables of a large map. */
    struct block_range *cache[BLOCK_MAP_CACHED_RANGES];
};

void block_map_deinit(struct block_map *map);

/* Gives back some of the memory that has been spare for a second. That takes 2 ms or so, or longer if the target
 * `is_idle`. */
void block_map_trim(struct block_map *map, uint64_t now_ms, bool is_idle);

/* In order of address. */
typedef void live_block_visitor(void *context, uint64_t address, struct live_block block);
void block_map_visit(const struct block_map *map, live_block_visitor *visit, void *context);

/* The slow paths of the functions below. */
struct block_range *block_map_look_up_range(struct block_map *map, uint64_t number);
struct block_range *block_map_grow_range(struct block_map *map, uint64_t number);

ALWAYS_INLINE struct block_range **block_map_cached(struct block_map *map, uint64_t number)
{
    /* The shift keeps a pool's blocks apart from the real ones that they lie in. */
    return &map->cache[(number ^ number >> 31) % BLOCK_MAP_CACHED_RANGES];
}

ALWAYS_INLINE struct block_range *block_map_range(struct block_map *map, uint64_t address)
{
    uint64_t number = address >> RANGE_BITS;
    struct block_range *range = *block_map_cached(map, number);
    return LIKELY(range && range->number == number) ? range : block_map_look_up_range(map, number);
}

ALWAYS_INLINE uint32_t block_key(uint64_t address)
{
    return (uint32_t)(address % (1 << RANGE_BITS)) + 1;
}

ALWAYS_INLINE uint32_t block_entry_key(const struct block_entry *entry)
{
    return entry->tag & 0xffffff;
}

ALWAYS_INLINE struct live_block block_entry_read(const struct block_entry *entry)
{
    return (struct live_block){entry->kind, entry->birth, entry->tag >> 24 << 16 | entry->thread_low};
}

ALWAYS_INLINE struct block_entry *block_range_home(struct block_range *range, uint32_t key)
{
    /* Sixteen times this factor is 2^32 over the golden ratio, which spreads aligned blocks most evenly. */
    return &range->entries[(uint64_t)(key * 0x69e3779bU) * range->capacity >> 32];
}

ALWAYS_INLINE struct block_entry *block_range_next(struct block_range *range, struct block_entry *entry)
{
    return UNLIKELY(entry + 1 == range->entries + range->capacity) ? range->entries : entry + 1;
}

/* The key's entry, or the empty one where it belongs. */
ALWAYS_INLINE struct block_entry *block_range_probe(struct block_range *range, uint32_t key)
{
    struct block_entry *entry = block_range_home(range, key);
    while (entry->tag && block_entry_key(entry) != key)
        entry = block_range_next(range, entry);
    return entry;
}

/* Whether the map is too large for the processor's cache. */
static inline bool block_map_needs_prefetch(const struct block_map *map)
{
    return map->capacity > 1 << 15;
}

ALWAYS_INLINE void block_map_prefetch(struct block_map *map, uint64_t address)
{
    struct block_range *range = block_map_range(map, address);
    if (LIKELY(range)) {
        /* A probe or a removal often runs on into the next cache line. */
        const char *home = (const char *)block_range_home(range, block_key(address));
        __builtin_prefetch(home);
        __builtin_prefetch(home + CACHE_LINE);
    }
}

/* Returns true if another block was at the address, and gives it in `replaced`. */
ALWAYS_INLINE bool block_map_put(struct block_map *map, uint64_t address, struct live_block block,
                                 struct live_block *replaced)
{
    struct block_range *range = block_map_range(map, address);
    if (UNLIKELY(!range || !range->room))
        range = block_map_grow_range(map, address >> RANGE_BITS);
    uint32_t key = block_key(address);
    struct block_entry *entry = block_range_probe(range, key);
    bool was_taken = entry->tag;
    if (UNLIKELY(was_taken)) {
        *replaced = block_entry_read(entry);
    } else {
        range->room--;
        map->count++;
    }
    *entry = (struct block_entry){block.thread >> 16 << 24 | key, (uint16_t)block.thread, block.kind, block.birth};
    return was_taken;
}

/* Returns false if no block is at the address. */
ALWAYS_INLINE bool block_map_take(struct block_map *map, uint64_t address, struct live_block *block)
{
    struct block_range *range = block_map_range(map, address);
    struct block_entry *gap = LIKELY(range) ? block_range_probe(range, block_key(address)) : NULL;
    if (UNLIKELY(!gap || !gap->tag))
        return false;
    *block = block_entry_read(gap);
    /* Later entries move back into the gap, so that a table which turns over never slows down. */
    for (struct block_entry *entry = block_range_next(range, gap); entry->tag; entry = block_range_next(range, entry)) {
        uintptr_t home = (uintptr_t)block_range_home(range, block_entry_key(entry));
        if ((uintptr_t)entry - home >= (uintptr_t)entry - (uintptr_t)gap) {
            *gap = *entry;
            gap = entry;
        }
    }
    gap->tag = 0;
    range->room++;
    map->count--;
    return true;
}
