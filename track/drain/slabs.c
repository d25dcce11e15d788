#include "track/drain/slabs.h"

#include "track/format/call.h"

#include <sys/param.h>

enum {
    WORD_BYTES = 64,
    REGION_BYTES = 64 << 10,
    SMALLEST_SLAB_OF_PROGRAM = 256,
    /* A larger table would hold the target up as it grows. What does not fit is not followed. */
    MOST_ENTRIES = 1 << 22,
};

#define IS_SLAB (UINT64_C(1) << 63) /* In a size: the block is no event of the trace. */

void slabs_deinit(struct slabs *slabs)
{
    table_deinit(&slabs->sizes);
    table_deinit(&slabs->pieces);
    table_deinit(&slabs->regions);
}

static void flush(struct slabs *slabs, struct sink *sink)
{
    if (slabs->batch_count)
        sink->events(sink, slabs->batch, slabs->batch_count);
    slabs->batch_count = 0;
}

static void pass_on(struct slabs *slabs, struct sink *sink, const struct event *event)
{
    if (slabs->batch_count == MAX_EVENTS_AT_ONCE)
        flush(slabs, sink);
    slabs->batch[slabs->batch_count++] = *event;
}

static bool is_full(struct slabs *slabs, const struct table *table)
{
    slabs->has_overflowed |= table->count == MOST_ENTRIES;
    return table->count == MOST_ENTRIES;
}

/* A piece's address has POOL_ADDRESS_BIT, so no key of `pieces` or `regions` is 0. */
static bool add_piece(struct slabs *slabs, uint64_t address)
{
    bool is_new_word, is_new_region;
    if (is_full(slabs, &slabs->pieces))
        return true;
    slabs->lowest = slabs->lowest ? MIN(slabs->lowest, address) : address;
    slabs->highest = MAX(slabs->highest, address);
    struct table_entry *region = table_insert(&slabs->regions, address / REGION_BYTES, &is_new_region);
    struct table_entry *word = region ? table_insert(&slabs->pieces, address / WORD_BYTES, &is_new_word) : NULL;
    if (!word)
        return false;
    word->value |= UINT64_C(1) << address % WORD_BYTES;
    region->value += is_new_word;
    return true;
}

/* Returns those of the bits that were set. */
static uint64_t take_pieces(struct slabs *slabs, uint64_t address, uint64_t bits)
{
    struct table_entry *word = table_find(&slabs->pieces, address / WORD_BYTES);
    if (!word)
        return 0;
    bits &= word->value;
    word->value &= ~bits;
    if (!word->value) {
        table_remove(&slabs->pieces, word);
        struct table_entry *region = table_find(&slabs->regions, address / REGION_BYTES);
        if (--region->value == 0)
            table_remove(&slabs->regions, region);
    }
    return bits;
}

static uint64_t next_multiple(uint64_t address, uint64_t unit)
{
    return address - address % unit + unit;
}

static void free_pieces(struct slabs *slabs, struct sink *sink, const struct event *release, uint64_t size)
{
    struct event event = *release;
    event.call = CALL_POOL;
    uint64_t start = release->address | POOL_ADDRESS_BIT, end = MIN(start + size, slabs->highest + 1);
    for (uint64_t at = MAX(start, slabs->lowest); at < end && slabs->regions.count;) {
        if (!table_find(&slabs->regions, at / REGION_BYTES)) {
            at = next_multiple(at, REGION_BYTES);
            continue;
        }
        uint64_t word_end = next_multiple(at, WORD_BYTES), beyond = word_end > end ? word_end - end : 0;
        uint64_t bits = take_pieces(slabs, at, UINT64_MAX << at % WORD_BYTES & UINT64_MAX >> beyond);
        for (; bits; bits &= bits - 1) {
            event.address = word_end - WORD_BYTES + (uint64_t)__builtin_ctzll(bits);
            pass_on(slabs, sink, &event);
            slabs->freed_pieces++;
        }
        at = word_end;
    }
}

/* Returns 0 for a block that is not known. */
static uint64_t take_size(struct slabs *slabs, uint64_t address)
{
    struct table_entry *entry = table_find(&slabs->sizes, address);
    uint64_t size = entry ? entry->value : 0;
    if (entry)
        table_remove(&slabs->sizes, entry);
    return size;
}

static bool add_block(struct slabs *slabs, const struct event *event)
{
    bool is_slab = event->type == EVENT_SLAB, is_new;
    uint64_t size = event->size | (is_slab ? IS_SLAB : 0);
    take_size(slabs, event->address);
    if (size < SMALLEST_SLAB_OF_PROGRAM || is_full(slabs, &slabs->sizes))
        return true;
    struct table_entry *entry = table_insert(&slabs->sizes, event->address, &is_new);
    if (entry)
        entry->value = size;
    return entry;
}

/* Returns whether the event is one of the trace. */
static bool release(struct slabs *slabs, struct sink *sink, const struct event *event)
{
    if (event->call == CALL_POOL) {
        take_pieces(slabs, event->address, UINT64_C(1) << event->address % WORD_BYTES);
        return true;
    }
    uint64_t size = take_size(slabs, event->address);
    /* A pool that resizes a slab keeps the pieces. */
    if (!event->size)
        free_pieces(slabs, sink, event, size & ~IS_SLAB);
    return !(size & IS_SLAB);
}

bool slabs_filter(struct slabs *slabs, struct sink *sink, const struct event *events, size_t count)
{
    bool has_memory = true;
    for (const struct event *event = events; event < events + count; event++) {
        if (event->type == EVENT_ALLOCATE || event->type == EVENT_SLAB)
            has_memory &= event->call == CALL_POOL ? add_piece(slabs, event->address) : add_block(slabs, event);
        if (event->type == EVENT_FREE ? release(slabs, sink, event) : event->type != EVENT_SLAB)
            pass_on(slabs, sink, event);
    }
    flush(slabs, sink);
    return has_memory;
}
