#include "attach/write/profile_writer.h"

#include "attach/ledger/ledger.h"
#include "attach/ledger/mappings.h"
#include "attach/ledger/weight.h"
#include "attach/write/event_lines.h"
#include "track/channel.h"

#include <stdlib.h>

struct node {
    uint32_t address, parent;
};

struct profile_writer {
    struct sink sink;
    struct fd_writer *out;
    struct scribe *scribe;
    struct profile_settings settings;
    struct heap_totals totals;
    uint32_t tick;
    uint64_t older_frees;
    uint64_t random;

    struct ledger ledger; /* A block's tick above its kind's place. */
    struct kinds kinds;
    struct changes changes;
    struct mappings *mappings;
    struct table addresses;
    uint32_t address_count;
    ARRAY(struct node) nodes;
    struct table thread_numbers;
    struct {
        uint64_t latest_block; /* See block_identity(). */
        uint32_t number, tid;
    } threads[MAX_THREADS];
    struct event_lines lines;
};

__attribute__((noinline)) static uint32_t define_kind(struct profile_writer *writer, const struct event *event,
                                                      struct weight weight, uint64_t key)
{
    uint32_t thread = writer->threads[event->slot].number;
    if (!writer->settings.is_summary)
        fd_writer_line(writer->out, writer->settings.sample_interval ? "a %x %x %x %x %x" : "a %x %x %x", weight.bytes,
                       (uint64_t)event->node, (uint64_t)thread, event->size, weight.count);
    return kinds_add(
        &writer->kinds,
        (struct kind){.bytes = weight.bytes, .count = weight.count, .node = event->node, .thread = thread, .key = key});
}

ALWAYS_INLINE void retire(struct profile_writer *writer, uint64_t block, unsigned flags, bool is_summary)
{
    struct kind *kind = &writer->kinds.all.items[(uint32_t)block];
    uint32_t birth = (uint32_t)(block >> 32), age = writer->tick - birth;
    kind->frees++;
    writer->totals.live_bytes -= kind->bytes;
    if (is_summary) {
        struct change *change = changes_for(&writer->changes, (struct change_origin){kind->node, kind->thread, birth});
        change->frees += kind->count;
        change->freed += kind->bytes;
        change->temporary += flags == FREE_IS_TEMPORARY ? kind->count : 0;
        change->missed += flags == FREE_WAS_MISSED ? kind->count : 0;
    } else {
        event_lines_add_free(&writer->lines, (uint32_t)block, age, flags);
    }
}

/* The address alone would also fit a block that another thread has allocated there since. */
ALWAYS_INLINE uint64_t block_identity(uint64_t address, uint64_t block)
{
    return address + block * 0x9e3779b97f4a7c15;
}

ALWAYS_INLINE void allocate(struct profile_writer *writer, const struct event *event, bool is_summary)
{
    struct weight weight = {event->size, 1};
    if (UNLIKELY(writer->settings.sample_interval))
        weight = weight_of_sample(event->size, writer->settings.sample_interval, &writer->random);
    uint64_t key = kind_key(event->node, writer->threads[event->slot].number, event->size, weight.count), replaced;
    const struct table_entry *known = table_find(&writer->kinds.index, key);
    uint32_t place = LIKELY(known) ? (uint32_t)known->value : define_kind(writer, event, weight, key);
    uint64_t block = (uint64_t)writer->tick << 32 | place;
    if (UNLIKELY(ledger_add(&writer->ledger, event->address, block, &replaced)))
        retire(writer, replaced, FREE_WAS_MISSED, is_summary);

    struct kind *kind = &writer->kinds.all.items[place];
    struct heap_totals *totals = &writer->totals;
    kind->allocations++;
    totals->allocations += weight.count;
    totals->allocated_bytes += weight.bytes;
    totals->live_bytes += weight.bytes;
    totals->peak_bytes = totals->live_bytes > totals->peak_bytes ? totals->live_bytes : totals->peak_bytes;
    /* Of a sample, no one knows what its thread allocated in between. */
    writer->threads[event->slot].latest_block =
        writer->settings.sample_interval ? 0 : block_identity(event->address, block);
    if (is_summary) {
        struct change *change =
            changes_for(&writer->changes, (struct change_origin){kind->node, kind->thread, writer->tick});
        change->allocations += weight.count;
        change->bytes += weight.bytes;
        changes_notice_live(&writer->changes, totals->live_bytes);
    } else {
        event_lines_add_allocation(&writer->lines, place);
    }
}

ALWAYS_INLINE void release(struct profile_writer *writer, const struct event *event, bool is_summary)
{
    uint64_t block, *latest = &writer->threads[event->slot].latest_block;
    if (LIKELY(ledger_take(&writer->ledger, event->address, &block)))
        retire(writer, block, *latest == block_identity(event->address, block) ? FREE_IS_TEMPORARY : 0, is_summary);
    else
        writer->older_frees++;
}

static void write_mapping_change(struct profile_writer *writer, const struct mapping_origin *origin,
                                 struct change change)
{
    fd_writer_line(writer->out, "#m %x %x %x %x %x %x %x %x %x", (uint64_t)origin->node, (uint64_t)origin->thread,
                   (uint64_t)(writer->tick - origin->tick), change.allocations, change.bytes, change.frees,
                   change.freed, (uint64_t)origin->protection, (uint64_t)origin->flags);
}

static void release_mapping(void *writer, const struct mapping_origin *origin, uint64_t bytes, bool last)
{
    write_mapping_change(writer, origin, (struct change){.frees = last, .freed = bytes});
}

__attribute__((noinline)) static void change_mappings(struct profile_writer *writer, const struct event *event)
{
    if (event->type == EVENT_UNMAP) {
        mappings_remove(writer->mappings, event->address, event->size);
        return;
    }
    struct mapping_origin origin = {event->node, writer->threads[event->slot].number, writer->tick, event->protection,
                                    event->flags};
    mappings_add(writer->mappings, event->address, event->size, &origin);
    write_mapping_change(writer, &origin, (struct change){.allocations = 1, .bytes = event->size});
}

ALWAYS_INLINE void prefetch(struct profile_writer *writer, const struct event *event)
{
    ledger_prefetch(&writer->ledger, event->address);
    if (event->type == EVENT_ALLOCATE)
        table_prefetch(&writer->kinds.index,
                       kind_key(event->node, writer->threads[event->slot].number, event->size, 1));
}

ALWAYS_INLINE void take_events(struct profile_writer *writer, const struct event *events, size_t count, bool is_summary)
{
    enum { PREFETCH_DISTANCE = 16 };
    /* An allocation takes two lines when it reveals a missed free. */
    if (writer->lines.count + 2 * count > MAX_HELD_LINES || kinds_need_sweep(&writer->kinds)) {
        event_lines_write(&writer->lines, &writer->kinds, writer->out);
        if (kinds_need_sweep(&writer->kinds))
            kinds_sweep(&writer->kinds);
    }
    for (size_t i = 0; i < count && i < PREFETCH_DISTANCE; i++)
        prefetch(writer, &events[i]);
    for (const struct event *event = events, *end = events + count; event < end; event++) {
        if (end - event > PREFETCH_DISTANCE)
            prefetch(writer, &event[PREFETCH_DISTANCE]);
        if (event->type == EVENT_ALLOCATE)
            allocate(writer, event, is_summary);
        else if (LIKELY(event->type == EVENT_FREE))
            release(writer, event, is_summary);
        else
            change_mappings(writer, event);
    }
}

static void write_events(struct sink *sink, const struct event *events, size_t count)
{
    take_events((struct profile_writer *)sink, events, count, false);
}

static void sum_events(struct sink *sink, const struct event *events, size_t count)
{
    take_events((struct profile_writer *)sink, events, count, true);
}

static void write_node(struct fd_writer *out, struct node node)
{
    char *line = fd_writer_reserve(out, MAX_SHORT_LINE);
    *line = 't';
    line = put_field(put_field(line + 1, node.address), node.parent);
    *line = '\n';
    out->cursor = line + 1;
}

static void define_node(struct sink *sink, uint64_t ip, uint32_t parent)
{
    struct profile_writer *writer = (struct profile_writer *)sink;
    bool added;
    struct table_entry *address = xchecked(table_insert(&writer->addresses, ip | UINT64_C(1) << 63, &added));
    if (added) {
        address->value = ++writer->address_count;
        scribe_add_address(writer->scribe,
                           (struct code_address){ip, writer->settings.find_module(writer->settings.context, ip)});
    }
    struct node node = {(uint32_t)address->value, parent};
    ARRAY_PUSH(&writer->nodes, node);
    write_node(writer->out, node);
}

static void change_modules(struct sink *sink, const struct module *modules, size_t count, bool replaces)
{
    (void)modules, (void)count;
    if (replaces)
        table_deinit(&((struct profile_writer *)sink)->addresses);
}

static void name_thread(struct sink *sink, uint16_t slot, uint32_t tid, const char *name)
{
    struct profile_writer *writer = (struct profile_writer *)sink;
    uint64_t key = 0;
    for (const char *letter = name; *letter; letter++)
        key = hash_combine(key, (unsigned char)*letter);
    bool added;
    struct table_entry *number = xchecked(table_insert(&writer->thread_numbers, key | 1, &added));
    if (added) {
        number->value = writer->thread_numbers.count;
        fd_writer_line(writer->out, "#T %t", name);
    }
    writer->threads[slot].number = (uint32_t)number->value;
    /* A thread that has ended leaves its slot to another, but not its latest block. */
    if (writer->threads[slot].tid != tid)
        writer->threads[slot].latest_block = 0;
    writer->threads[slot].tid = tid;
}

static void end_tick(struct sink *sink)
{
    struct profile_writer *writer = (struct profile_writer *)sink;
    event_lines_write(&writer->lines, &writer->kinds, writer->out);
    changes_write(&writer->changes, writer->out, writer->tick, writer->totals.live_bytes);
    /* When sampling, the few unknown frees that arrive are of blocks that were not sampled. */
    if (writer->older_frees && !writer->settings.sample_interval)
        fd_writer_line(writer->out, "#U %x", writer->older_frees);
    writer->older_frees = 0;
    writer->tick++;
}

struct profile_writer *profile_writer_create(struct fd_writer *out, struct scribe *scribe,
                                             struct profile_settings settings)
{
    struct profile_writer *writer = xcalloc(1, sizeof *writer);
    writer->sink = (struct sink){settings.is_summary ? sum_events : write_events, define_node, change_modules,
                                 name_thread, end_tick};
    writer->out = out;
    writer->scribe = scribe;
    writer->settings = settings;
    writer->mappings = mappings_create(release_mapping, writer);
    return writer;
}

void profile_writer_destroy(struct profile_writer *writer)
{
    ledger_deinit(&writer->ledger);
    event_lines_deinit(&writer->lines);
    kinds_deinit(&writer->kinds);
    changes_deinit(&writer->changes);
    mappings_destroy(writer->mappings);
    table_deinit(&writer->addresses);
    table_deinit(&writer->thread_numbers);
    free(writer->nodes.items);
    free(writer);
}

struct sink *profile_writer_sink(struct profile_writer *writer)
{
    return &writer->sink;
}

struct heap_totals profile_writer_totals(const struct profile_writer *writer)
{
    return writer->totals;
}

void profile_writer_snapshot(struct profile_writer *writer, struct fd_writer *out, bool live_stacks_only)
{
    /* The snapshot's number for each node, which stays 0 for one that is left out. */
    uint32_t *numbers = xcalloc(writer->nodes.count + 1, sizeof *numbers), count = 0;
    for (size_t i = 0; i < writer->kinds.all.count; i++) {
        const struct kind *kind = &writer->kinds.all.items[i];
        for (uint32_t node = kind->allocations > kind->frees ? kind->node : 0; node && !numbers[node];) {
            numbers[node] = 1;
            node = writer->nodes.items[node - 1].parent;
        }
    }
    for (size_t i = 0; i < writer->nodes.count; i++) {
        if (live_stacks_only && !numbers[i + 1])
            continue;
        numbers[i + 1] = ++count;
        write_node(out, (struct node){writer->nodes.items[i].address, numbers[writer->nodes.items[i].parent]});
    }
    kinds_write_totals(&writer->kinds, out, numbers);
    fd_writer_line(out, "#b");
    free(numbers);
}
