#include "attach/write/profile_writer.h"

#include "attach/ledger/ledger.h"
#include "attach/ledger/mappings.h"
#include "attach/write/event_lines.h"
#include "attach/write/thread_slots.h"

#include <stdlib.h>
#include <sys/param.h>

struct profile_writer {
    struct sink sink;
    struct fd_writer *out;
    struct trace_output *output;
    struct profile_settings settings;
    uint64_t allocations, allocated_bytes;
    struct live_heap live, peak; /* The peak is that of the ticks that have ended. */
    uint64_t small_bytes;
    struct tick_peaks tick_peaks;
    uint32_t tick;
    uint64_t older_frees;

    struct kinds kinds;
    struct changes changes;
    struct mappings *mappings;
    struct table address_numbers;
    ARRAY(struct code_address) addresses;
    ARRAY(struct written_node) nodes;
    struct ledger ledger; /* A block's kind is its place among `kinds`. */
    struct thread_slots threads;
    struct event_lines lines;
};

/* Known when compiling, so that the usual recording pays for neither. */
struct writer_mode {
    bool is_summary, is_sampled;
};

__attribute__((noinline)) static uint32_t define_kind(struct profile_writer *writer, const struct event *event,
                                                      struct weight weight, uint64_t key)
{
    uint32_t thread = thread_in_slot(&writer->threads, event->slot)->name;
    if (!writer->settings.is_summary)
        trace_write_kind(writer->out,
                         &(struct kind_fields){weight.bytes, event->node, thread, event->size, weight.count},
                         writer->settings.sample_interval);
    return kinds_add(&writer->kinds, (struct kind){.bytes = weight.bytes,
                                                   .count = (uint32_t)weight.count,
                                                   .size = event->size,
                                                   .node = event->node,
                                                   .thread = thread,
                                                   .key = key});
}

ALWAYS_INLINE struct block_sums *change_of(struct profile_writer *writer, const struct kind *kind, uint32_t birth)
{
    bool is_large = weight_is_of_large_blocks((struct weight){kind->bytes, kind->count});
    return changes_for(&writer->changes, (struct change_origin){kind->node, kind->thread, birth, is_large});
}

ALWAYS_INLINE void count_free(struct profile_writer *writer, struct live_block block, unsigned flags,
                              struct writer_mode mode)
{
    struct kind *kind = &writer->kinds.all.items[block.kind];
    struct weight weight = {kind->bytes, mode.is_sampled ? kind->count : 1};
    kind->frees++;
    writer->live.bytes -= weight.bytes;
    writer->live.blocks -= weight.count;
    writer->small_bytes -= weight_in_small_blocks(weight);
    if (mode.is_sampled)
        sample_variance_add(&writer->live.variance, kind_variance(&writer->kinds, kind), -1);
    if (flags == FREE_WAS_MISSED)
        writer->kinds.stacks.items[kind->stack].sums.missed += kind->count;
    if (mode.is_summary) {
        struct block_sums *change = change_of(writer, kind, block.birth);
        change->frees += kind->count;
        change->freed += kind->bytes;
        change->temporary += flags == FREE_IS_TEMPORARY ? kind->count : 0;
        change->missed += flags == FREE_WAS_MISSED ? kind->count : 0;
        if (mode.is_sampled)
            sample_variance_add(&change->freed_variance, kind_variance(&writer->kinds, kind), 1);
    } else {
        event_lines_add_free(&writer->lines, block.kind, writer->tick - block.birth, flags);
    }
}

ALWAYS_INLINE void allocate(struct profile_writer *writer, const struct event *event, struct writer_mode mode)
{
    struct recorded_thread *thread = thread_in_slot(&writer->threads, event->slot);
    struct weight weight =
        mode.is_sampled ? ledger_weigh(&writer->ledger, event->address, event->size) : (struct weight){event->size, 1};
    uint64_t key = kind_key(event->node, thread->name, event->size, weight.count);
    const struct table_entry *known = table_find(&writer->kinds.index, key);
    uint32_t place = LIKELY(known) ? (uint32_t)known->value : define_kind(writer, event, weight, key);
    struct live_block missed;
    if (UNLIKELY(ledger_allocate(&writer->ledger, &thread->in_ledger, event->address, place, writer->tick, &missed)))
        count_free(writer, missed, FREE_WAS_MISSED, mode);

    struct kind *kind = &writer->kinds.all.items[place];
    kind->allocations++;
    writer->allocations += weight.count;
    writer->allocated_bytes += weight.bytes;
    writer->live.bytes += weight.bytes;
    writer->live.blocks += weight.count;
    writer->small_bytes += weight_in_small_blocks(weight);
    writer->tick_peaks.present.small_bytes = MAX(writer->tick_peaks.present.small_bytes, writer->small_bytes);
    if (mode.is_sampled)
        sample_variance_add(&writer->live.variance, kind_variance(&writer->kinds, kind), 1);
    bool is_peak = writer->live.bytes > writer->tick_peaks.present.heap.bytes;
    if (is_peak)
        writer->tick_peaks.present.heap = writer->live;
    if (mode.is_summary) {
        struct block_sums *change = change_of(writer, kind, writer->tick);
        change->allocations += weight.count;
        change->bytes += weight.bytes;
        if (mode.is_sampled)
            sample_variance_add(&change->allocated_variance, kind_variance(&writer->kinds, kind), 1);
        if (is_peak)
            changes_notice_peak(&writer->changes);
    } else {
        event_lines_add_allocation(&writer->lines, place);
    }
}

ALWAYS_INLINE void release(struct profile_writer *writer, const struct event *event, struct writer_mode mode)
{
    struct live_block block;
    enum pairing pairing =
        ledger_free(&writer->ledger, &thread_in_slot(&writer->threads, event->slot)->in_ledger, event->address, &block);
    if (LIKELY(pairing_found_block(pairing)))
        count_free(writer, block, pairing == PAIRING_TEMPORARY ? FREE_IS_TEMPORARY : 0, mode);
    else
        writer->older_frees += pairing == PAIRING_OLDER;
}

static void write_mapping_change(struct profile_writer *writer, const struct mapping_origin *origin,
                                 struct block_sums change)
{
    trace_write_mapping_change(writer->out, &(struct change_fields){.node = origin->node,
                                                                    .thread = origin->thread,
                                                                    .age = writer->tick - origin->tick,
                                                                    .allocations = change.allocations,
                                                                    .bytes = change.bytes,
                                                                    .frees = change.frees,
                                                                    .freed = change.freed,
                                                                    .protection = origin->protection,
                                                                    .flags = origin->flags});
}

static void release_mapping(void *writer, const struct mapping_origin *origin, uint64_t bytes, bool last)
{
    write_mapping_change(writer, origin, (struct block_sums){.frees = last, .freed = bytes});
}

__attribute__((noinline)) static void change_mappings(struct profile_writer *writer, const struct event *event)
{
    if (event->type == EVENT_UNMAP) {
        mappings_remove(writer->mappings, event->address, event->size);
        return;
    }
    struct mapping_origin origin = {event->node, thread_in_slot(&writer->threads, event->slot)->name, writer->tick,
                                    event->protection, event->flags};
    if (mappings_add(writer->mappings, event->address, event->size, &origin))
        write_mapping_change(writer, &origin, (struct block_sums){.allocations = 1, .bytes = event->size});
}

ALWAYS_INLINE void prefetch(struct profile_writer *writer, const struct event *event, bool of_block, bool of_kind)
{
    if (of_block)
        block_map_prefetch(&writer->ledger.blocks, event->address);
    if (!of_kind || event->type != EVENT_ALLOCATE)
        return;
    table_prefetch(&writer->kinds.index,
                   kind_key(event->node, thread_in_slot(&writer->threads, event->slot)->name, event->size, 1));
    if (event->node < writer->kinds.stack_of_node.count)
        __builtin_prefetch(&writer->kinds.stack_of_node.items[event->node]);
}

ALWAYS_INLINE void take_events(struct profile_writer *writer, const struct event *events, size_t count,
                               struct writer_mode mode)
{
    enum { PREFETCH_DISTANCE = 16, CACHED_KINDS = 4096 };
    /* An allocation takes two lines when it reveals a missed free. */
    if (writer->lines.count + 2 * count > MAX_HELD_LINES || kinds_need_sweep(&writer->kinds)) {
        event_lines_write(&writer->lines, &writer->kinds, writer->out);
        if (kinds_need_sweep(&writer->kinds))
            kinds_sweep(&writer->kinds);
    }
    bool has_many_blocks = block_map_needs_prefetch(&writer->ledger.blocks);
    bool has_many_kinds = writer->kinds.index.count > CACHED_KINDS;
    for (size_t i = 0; i < count && i < PREFETCH_DISTANCE; i++)
        prefetch(writer, &events[i], has_many_blocks, has_many_kinds);
    for (const struct event *event = events, *end = events + count; event < end; event++) {
        if (end - event > PREFETCH_DISTANCE)
            prefetch(writer, &event[PREFETCH_DISTANCE], has_many_blocks, has_many_kinds);
        if (event->type == EVENT_ALLOCATE)
            allocate(writer, event, mode);
        else if (LIKELY(event->type == EVENT_FREE))
            release(writer, event, mode);
        else
            change_mappings(writer, event);
    }
}

static void write_events(struct sink *sink, const struct event *events, size_t count)
{
    take_events((struct profile_writer *)sink, events, count, (struct writer_mode){0});
}

static void sum_events(struct sink *sink, const struct event *events, size_t count)
{
    take_events((struct profile_writer *)sink, events, count, (struct writer_mode){.is_summary = true});
}

static void take_samples(struct sink *sink, const struct event *events, size_t count)
{
    struct profile_writer *writer = (struct profile_writer *)sink;
    take_events(writer, events, count, (struct writer_mode){writer->settings.is_summary, .is_sampled = true});
}

static void define_node(struct sink *sink, uint64_t ip, uint32_t parent)
{
    struct profile_writer *writer = (struct profile_writer *)sink;
    bool added;
    struct table_entry *address = xchecked(table_insert(&writer->address_numbers, ip | UINT64_C(1) << 63, &added));
    if (added) {
        struct code_address located = {ip, writer->settings.find_module(writer->settings.context, ip)};
        ARRAY_PUSH(&writer->addresses, located);
        address->value = writer->addresses.count;
        trace_output_add_address(writer->output, located);
    }
    struct written_node node = {(uint32_t)address->value, parent};
    ARRAY_PUSH(&writer->nodes, node);
    trace_write_node(writer->out, node.address, node.parent);
}

static void change_modules(struct sink *sink, const struct module *modules, size_t count, bool replaces)
{
    (void)modules, (void)count;
    if (replaces)
        table_deinit(&((struct profile_writer *)sink)->address_numbers);
}

static void name_thread(struct sink *sink, uint16_t slot, uint32_t tid, const char *name)
{
    struct profile_writer *writer = (struct profile_writer *)sink;
    thread_slots_assign(&writer->threads, slot, tid, name, writer->out);
}

static struct live_heap highest_so_far(const struct profile_writer *writer)
{
    return writer->tick_peaks.present.heap.bytes > writer->peak.bytes ? writer->tick_peaks.present.heap : writer->peak;
}

static void end_tick(struct sink *sink)
{
    struct profile_writer *writer = (struct profile_writer *)sink;
    event_lines_write(&writer->lines, &writer->kinds, writer->out);
    changes_write(&writer->changes, writer->out, writer->tick, writer->settings.sample_interval);
    writer->peak = highest_so_far(writer);
    writer->tick_peaks =
        (struct tick_peaks){.previous = writer->tick_peaks.present, .present = {writer->live, writer->small_bytes}};
    if (writer->older_frees)
        trace_write_number(writer->out, TAG_EARLIER_FREES, writer->older_frees);
    writer->older_frees = 0;
    writer->tick++;
}

struct profile_writer *profile_writer_create(struct fd_writer *out, struct trace_output *output,
                                             struct profile_settings settings)
{
    struct profile_writer *writer = xcalloc(1, sizeof *writer);
    writer->sink = (struct sink){settings.sample_interval ? take_samples
                                 : settings.is_summary    ? sum_events
                                                          : write_events,
                                 define_node, change_modules, name_thread, end_tick};
    writer->out = out;
    writer->output = output;
    writer->settings = settings;
    writer->ledger.sample_interval = writer->kinds.sample_interval = settings.sample_interval;
    writer->mappings = mappings_create(release_mapping, writer);
    return writer;
}

void profile_writer_destroy(struct profile_writer *writer)
{
    block_map_deinit(&writer->ledger.blocks);
    kinds_deinit(&writer->kinds);
    changes_deinit(&writer->changes);
    mappings_destroy(writer->mappings);
    table_deinit(&writer->address_numbers);
    free(writer->addresses.items);
    thread_slots_deinit(&writer->threads);
    free(writer->nodes.items);
    free(writer);
}

struct sink *profile_writer_sink(struct profile_writer *writer)
{
    return &writer->sink;
}

void profile_writer_trim(struct profile_writer *writer, uint64_t now_ms, bool is_idle)
{
    block_map_trim(&writer->ledger.blocks, now_ms, is_idle);
}

struct heap_totals profile_writer_totals(const struct profile_writer *writer)
{
    return (struct heap_totals){.allocations = writer->allocations,
                                .allocated_bytes = writer->allocated_bytes,
                                .live_bytes = writer->live.bytes,
                                .live_blocks = writer->live.blocks,
                                .peak_bytes = highest_so_far(writer).bytes,
                                .small_bytes = writer->small_bytes};
}

struct tick_peaks profile_writer_tick_peaks(const struct profile_writer *writer)
{
    return writer->tick_peaks;
}

void profile_writer_snapshot(const struct profile_writer *writer, struct heap_snapshot *snapshot)
{
    ARRAY_EXTEND_FROM(&snapshot->addresses, &writer->addresses);
    ARRAY_EXTEND_FROM(&snapshot->nodes, &writer->nodes);
    kinds_sum_stacks(&writer->kinds, &snapshot->stacks);
    snapshot->peak = highest_so_far(writer);
}
