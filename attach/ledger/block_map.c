#include "attach/ledger/block_map.h"

#include "attach/base/memory.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    /* With fewer entries than this in all, tables stay sparse, which saves mispredicted probes. */
    SPARSE_CAPACITY = 1 << 20,
    /* Loads in percent: of a table that was just made, and the most. An entry of 14 bytes then costs 18 to 23. */
    SPARSE_LOAD = 18,
    SPARSE_FULL_LOAD = 33,
    DENSE_LOAD = 62,
    DENSE_FULL_LOAD = 78,
    /* A smaller map would not fill a huge page, and a smaller table would waste too much of its last page. */
    POOLED_CAPACITY = 1 << 16,
    POOLED_TABLE_BYTES = 64 << 10,
    SPARE_MS = 1000,
    TRIM_WORK = 1 << 18, /* Roughly, entries to look at. */
    TRIM_WORK_PER_RANGE = 64,
};

static uint32_t count_of(const struct block_range *range)
{
    return range ? range->limit - range->room : 0;
}

/* The directories get shares from 0.8 to 1.2 of the mean, so that they do not all have to grow at the same moment. */
static struct table *directory_of(struct block_map *map, uint64_t number)
{
    enum { ONE = 1 << 16 };
    uint64_t even = hash_combine(0, number) % ONE, skewed = even * (even + 4 * (uint64_t)ONE) / 5 / ONE;
    return &map->directories[skewed * BLOCK_MAP_DIRECTORIES / ONE];
}

static struct block_range *range_in(const struct table_entry *entry)
{
    return entry ? (struct block_range *)entry->value : NULL;
}

static struct block_range *find_range(struct block_map *map, uint64_t number)
{
    return range_in(table_find(directory_of(map, number), number + 1));
}

struct block_range *block_map_look_up_range(struct block_map *map, uint64_t number)
{
    struct block_range *range = find_range(map, number);
    if (range)
        *block_map_cached(map, number) = range;
    return range;
}

static size_t size_for(uint32_t capacity)
{
    return capacity * sizeof(struct block_entry);
}

/* A table for `count` blocks and some more. It always keeps an empty entry, at which probes end. */
static struct block_range *create_range(struct block_map *map, uint64_t number, uint32_t count)
{
    bool is_sparse = map->capacity + count * 100 / SPARSE_LOAD < SPARSE_CAPACITY;
    uint32_t capacity = MAX(count * 100 / (is_sparse ? SPARSE_LOAD : DENSE_LOAD), count + 1);
    uint32_t limit = MAX(capacity * (is_sparse ? SPARSE_FULL_LOAD : DENSE_FULL_LOAD) / 100, count);
    bool is_in_pool = map->capacity >= POOLED_CAPACITY && size_for(capacity) >= POOLED_TABLE_BYTES;
    /* At the start of a page, the ranges would all compete for one set of the processor's cache. */
    struct block_range *range = xcalloc(1, sizeof *range + (is_in_pool ? 0 : size_for(capacity)));
    range->entries = is_in_pool ? page_pool_take(&map->pool, whole_pages(size_for(capacity))) : range + 1;
    range->is_in_pool = is_in_pool;
    range->number = number;
    range->capacity = capacity;
    range->room = range->limit = limit;
    map->capacity += capacity;
    return range;
}

static void destroy_range(struct block_map *map, struct block_range *range, bool releases_pages)
{
    map->capacity -= range->capacity;
    if (range->is_in_pool)
        page_pool_give_back(&map->pool, range->entries, whole_pages(size_for(range->capacity)), releases_pages);
    else
        map->trimmed += releases_pages ? range->capacity : 0;
    free(range);
}

/* Puts a table for `count` blocks in the place of a range's present one, if any. With a count of 0 the range goes. */
static struct block_range *resize_range(struct block_map *map, uint64_t number, uint32_t count)
{
    bool added;
    struct table *directory = directory_of(map, number);
    struct table_entry *place = xchecked(table_insert(directory, number + 1, &added));
    struct block_range *old = range_in(place), *range = count ? create_range(map, number, count) : NULL;
    for (struct block_entry *entry = old ? old->entries : NULL; range && count_of(range) < count_of(old); entry++) {
        if (entry->tag) {
            *block_range_probe(range, block_entry_key(entry)) = *entry;
            range->room--;
        }
    }
    if (old && range && range->is_in_pool && !old->is_in_pool)
        map->moved_to_pool += old->capacity;
    if (old)
        destroy_range(map, old, count <= count_of(old));
    /* When many ranges grow in step, no small table comes to use the room that theirs leave. */
    if (map->moved_to_pool > SPARSE_CAPACITY / 2) {
        map->moved_to_pool = 0;
        malloc_trim(0);
    }
    place->value = (uintptr_t)range;
    if (!range)
        table_remove(directory, place);
    if (!directory->count)
        table_deinit(directory);
    return *block_map_cached(map, number) = range;
}

static bool is_mostly_spare(size_t count, size_t capacity)
{
    return count * 100 < capacity * DENSE_LOAD * 3 / 4;
}

/* Goes on round the ranges, and shrinks those that have more capacity than they need. */
static void trim_some(struct block_map *map, size_t allowed_work)
{
    for (size_t work = 0; work < allowed_work && map->capacity > SPARSE_CAPACITY; work++) {
        const struct table *directory = &map->directories[map->trim_directory];
        if (map->trim_index >= directory->capacity) {
            map->trim_index = 0;
            map->trim_directory = (map->trim_directory + 1) % BLOCK_MAP_DIRECTORIES;
            continue;
        }
        const struct block_range *range = range_in(&directory->entries[map->trim_index++]);
        work += range ? TRIM_WORK_PER_RANGE : 0;
        if (range && is_mostly_spare(count_of(range), range->capacity)) {
            work += count_of(range) ? range->capacity : range->capacity / 4;
            resize_range(map, range->number, count_of(range));
        }
    }
}

struct block_range *block_map_grow_range(struct block_map *map, uint64_t number)
{
    /* A heap that moves through the address space leaves empty tables behind, maybe faster than they are trimmed. */
    map->peak_count = MAX(map->peak_count, map->count);
    if (map->capacity > SPARSE_CAPACITY && is_mostly_spare(map->peak_count, map->capacity - SPARSE_CAPACITY))
        trim_some(map, 4 * (size_t)count_of(find_range(map, number)) + (size_t)4 * TRIM_WORK_PER_RANGE);

    /* A heap that is growing tends to fill a range as it filled the one before. Aiming there saves most rehashing. */
    uint32_t count = count_of(find_range(map, number)) + 1;
    uint32_t neighbour = MAX(count_of(find_range(map, number - 1)), count_of(find_range(map, number + 1)));
    return resize_range(map, number, MAX(count, MIN(neighbour - neighbour / 16, 16 * count)));
}

void block_map_trim(struct block_map *map, uint64_t now_ms, bool is_idle)
{
    if (map->capacity <= SPARSE_CAPACITY || !is_mostly_spare(map->count, map->capacity - SPARSE_CAPACITY))
        map->needed_ms = now_ms;
    if (now_ms - map->needed_ms >= SPARE_MS) {
        trim_some(map, TRIM_WORK);
        map->peak_count = map->count;
    }
    /* free() keeps the pages of the small tables. */
    if (is_idle && map->trimmed > SPARSE_CAPACITY) {
        map->trimmed = 0;
        malloc_trim(0);
    }
}

/* The caller frees the list, which ends with NULL. */
static struct block_range **list_ranges(const struct block_map *map, size_t *count)
{
    ARRAY(struct block_range *) ranges = {0};
    for (const struct table *table = map->directories; table < map->directories + BLOCK_MAP_DIRECTORIES; table++)
        for (size_t i = 0; i < table->capacity; i++)
            if (table->entries[i].key)
                ARRAY_PUSH(&ranges, range_in(&table->entries[i]));
    *count = ranges.count;
    ARRAY_PUSH(&ranges, NULL);
    return ranges.items;
}

void block_map_deinit(struct block_map *map)
{
    size_t count;
    struct block_range **ranges = list_ranges(map, &count);
    for (size_t i = 0; i < count; i++)
        free(ranges[i]);
    free(ranges);
    page_pool_deinit(&map->pool);
    for (size_t i = 0; i < BLOCK_MAP_DIRECTORIES; i++)
        table_deinit(&map->directories[i]);
}

static int compare_ranges(const void *left, const void *right)
{
    const struct block_range *const *a = left, *const *b = right;
    return ((*a)->number > (*b)->number) - ((*a)->number < (*b)->number);
}

static int compare_entries(const void *left, const void *right)
{
    return (int)block_entry_key(left) - (int)block_entry_key(right);
}

static void visit_range(const struct block_range *range, live_block_visitor *visit, void *context)
{
    struct block_entry *sorted = xcalloc(count_of(range) + 1, sizeof *sorted);
    size_t count = 0;
    for (const struct block_entry *entry = range->entries; count < count_of(range); entry++)
        if (entry->tag)
            sorted[count++] = *entry;
    qsort(sorted, count, sizeof *sorted, compare_entries);
    for (size_t i = 0; i < count; i++)
        visit(context, (range->number << RANGE_BITS) + block_entry_key(&sorted[i]) - 1, block_entry_read(&sorted[i]));
    free(sorted);
}

void block_map_visit(const struct block_map *map, live_block_visitor *visit, void *context)
{
    size_t count;
    struct block_range **ranges = list_ranges(map, &count);
    qsort(ranges, count, sizeof(struct block_range *), compare_ranges);
    for (size_t i = 0; i < count; i++)
        visit_range(ranges[i], visit, context);
    free(ranges);
}
