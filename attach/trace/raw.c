#include "attach/trace/raw.h"

#include "attach/ledger/ledger.h"
#include "attach/ledger/mappings.h"
#include "attach/trace/fields.h"
#include "attach/trace/modules.h"

#include <stdlib.h>

/* Sizes vary too much to share these, so each live block is a kind of its own. */
struct raw_kind {
    int64_t size;
    uint32_t site; /* In a spare entry, the next spare one. */
    uint32_t count;
};

struct raw_thread {
    uint32_t name;
    struct ledger_thread in_ledger;
};

struct raw_state {
    struct ledger ledger;
    ARRAY(struct raw_kind) kinds;
    uint32_t spare_kind;
    struct mappings *mappings;
    bool mappings_failed;
    struct index thread_index;
    ARRAY(struct raw_thread) threads;
    uint32_t thread;
    struct raw_event event; /* The latest, whose time, thread and CPU the next one builds on. */
};

static uint32_t find_thread(struct raw_state *raw, uint64_t tid)
{
    uint32_t number;
    if (index_add(&raw->thread_index, tid, &number))
        ARRAY_PUSH(&raw->threads, (struct raw_thread){.in_ledger = ledger_thread_for(number)});
    return number;
}

static void announce(struct reader *reader, bool is_release, uint32_t site, uint64_t size)
{
    if (!reader->sink.raw_event)
        return;
    struct raw_state *raw = reader->raw;
    raw->event.is_release = is_release;
    raw->event.site = site;
    raw->event.size = size;
    raw->event.thread_name = raw->threads.items[raw->thread].name;
    reader->sink.raw_event(reader->sink.context, &raw->event);
}

static bool change_mapping(struct reader *reader, const struct mapping_origin *origin, struct site_change *change)
{
    struct site site = {
        .thread = origin->thread, .is_mapping = true, .protection = origin->protection, .map_flags = origin->flags};
    change->birth = origin->tick;
    return reader_add_site(reader, origin->node, site, &change->site) &&
           (reader->sink.change(reader->sink.context, change) || reader_reject_total(reader));
}

static void release_mapping(void *context, const struct mapping_origin *origin, uint64_t bytes, bool last)
{
    struct reader *reader = context;
    struct site_change change = {.frees = last, .freed = (int64_t)bytes};
    if (change_mapping(reader, origin, &change))
        announce(reader, true, change.site, bytes);
    else
        reader->raw->mappings_failed = true;
}

static struct raw_state *state_of(struct reader *reader)
{
    if (!reader->raw) {
        struct raw_state *raw = reader->raw = xcalloc(1, sizeof *raw);
        raw->mappings = mappings_create(release_mapping, reader);
        raw->event.cpu = -1;
        raw->ledger.sample_interval = reader->trace.facts.sample_interval;
        ARRAY_PUSH(&raw->kinds, (struct raw_kind){0});
        find_thread(raw, 0);
    }
    return reader->raw;
}

void raw_destroy(struct raw_state *raw)
{
    if (!raw)
        return;
    block_map_deinit(&raw->ledger.blocks);
    mappings_destroy(raw->mappings);
    index_deinit(&raw->thread_index);
    free(raw->kinds.items);
    free(raw->threads.items);
    free(raw);
}

/* DELAY CALL [TID CPU], which heaptrack does not write. */
static bool parse_circumstances(struct reader *reader)
{
    struct raw_state *raw = reader->raw;
    if (reader->trace.facts.from_heaptrack || !field_is_next(reader)) {
        raw->event.time_ns = reader->trace.facts.duration_ms * 1000000;
        raw->event.call = CALL_COUNT;
        return true;
    }
    uint64_t delay, call, cpu;
    if (!field_number(reader, "delay", TRACE_MAX_TOTAL * 2 - raw->event.time_ns, &delay) ||
        !field_number(reader, "call", UINT64_MAX, &call))
        return false;
    raw->event.time_ns += delay;
    raw->event.call = call < CALL_COUNT ? (enum call)call : CALL_COUNT;
    if (!field_is_next(reader))
        return true;
    if (!field_number(reader, "thread id", INT32_MAX, &raw->event.tid) ||
        !field_number(reader, "CPU", UINT64_MAX, &cpu))
        return false;
    raw->event.cpu = cpu < INT16_MAX ? (int)cpu : -1;
    raw->thread = find_thread(raw, raw->event.tid);
    return true;
}

static uint32_t add_kind(struct raw_state *raw, struct raw_kind kind)
{
    if (!raw->spare_kind) {
        raw->spare_kind = (uint32_t)raw->kinds.count;
        ARRAY_PUSH(&raw->kinds, (struct raw_kind){0});
    }
    uint32_t number = raw->spare_kind;
    raw->spare_kind = raw->kinds.items[number].site;
    raw->kinds.items[number] = kind;
    return number;
}

static bool count_free(struct reader *reader, struct live_block live, unsigned flags)
{
    struct raw_state *raw = reader->raw;
    struct raw_kind *kind = &raw->kinds.items[live.kind];
    struct block block = {.bytes = kind->size, .size = kind->size, .site = kind->site, .count = kind->count};
    if (raw->ledger.sample_interval)
        block.bytes = (int64_t)weight_bytes((uint64_t)kind->size, raw->ledger.sample_interval);
    kind->site = raw->spare_kind;
    raw->spare_kind = live.kind;
    return reader_apply(reader, &(struct trace_event){&block, live.birth, flags | EVENT_IS_FREE}, 1);
}

static bool parse_allocation(struct reader *reader)
{
    struct raw_state *raw = state_of(reader);
    uint64_t size;
    if (!field_number(reader, "size", TRACE_MAX_BYTES, &size) || !field_node(reader, &raw->event.node) ||
        !field_number(reader, "address", UINT64_MAX, &raw->event.address) || !parse_circumstances(reader))
        return false;
    if (!raw->event.address)
        return true;
    struct raw_thread *thread = &raw->threads.items[raw->thread];
    struct weight weight = ledger_weigh(&raw->ledger, raw->event.address, size);
    struct block block = {.bytes = (int64_t)weight.bytes, .size = (int64_t)size, .count = (uint32_t)weight.count};
    if (!reader_add_site(reader, raw->event.node, (struct site){.thread = thread->name}, &block.site))
        return false;
    uint32_t kind = add_kind(raw, (struct raw_kind){block.size, block.site, block.count});
    uint32_t now = trace_tick(&reader->trace);
    struct live_block missed;
    if (ledger_allocate(&raw->ledger, &thread->in_ledger, raw->event.address, kind, now, &missed) &&
        !count_free(reader, missed, EVENT_MISSED))
        return false;
    announce(reader, false, block.site, size);
    return reader_apply(reader, &(struct trace_event){&block, now, 0}, 1);
}

static bool parse_release(struct reader *reader)
{
    static const unsigned flags[] = {
        [PAIRING_TEMPORARY] = EVENT_TEMPORARY, [PAIRING_OTHER_THREAD] = EVENT_ON_OTHER_THREAD};
    struct raw_state *raw = state_of(reader);
    if (!field_number(reader, "address", UINT64_MAX, &raw->event.address) || !parse_circumstances(reader))
        return false;
    if (!raw->event.address)
        return true;
    struct live_block live;
    enum pairing pairing =
        ledger_free(&raw->ledger, &raw->threads.items[raw->thread].in_ledger, raw->event.address, &live);
    if (!pairing_found_block(pairing)) {
        reader->trace.facts.earlier_frees += pairing == PAIRING_OLDER;
        announce(reader, true, NO_SITE, 0);
        return true;
    }
    announce(reader, true, raw->kinds.items[live.kind].site, (uint64_t)raw->kinds.items[live.kind].size);
    return count_free(reader, live, flags[pairing]);
}

static bool parse_mapping(struct reader *reader)
{
    struct raw_state *raw = state_of(reader);
    uint64_t length, protection, flags;
    if (!field_number(reader, "length", TRACE_MAX_BYTES, &length) || !field_node(reader, &raw->event.node) ||
        !field_number(reader, "address", UINT64_MAX - length, &raw->event.address) ||
        !field_number(reader, "protection", UINT32_MAX, &protection) ||
        !field_number(reader, "flags", UINT32_MAX, &flags) || !parse_circumstances(reader))
        return false;
    struct mapping_origin origin = {
        .node = raw->event.node,
        .thread = raw->threads.items[raw->thread].name,
        .tick = trace_tick(&reader->trace),
        .protection = (uint32_t)protection,
        .flags = (uint32_t)flags,
    };
    struct site_change change = {.allocations = 1, .bytes = (int64_t)length};
    if (!mappings_add(raw->mappings, raw->event.address, length, &origin))
        return true;
    if (raw->mappings_failed || !change_mapping(reader, &origin, &change))
        return false;
    announce(reader, false, change.site, length);
    return true;
}

static bool parse_unmapping(struct reader *reader)
{
    struct raw_state *raw = state_of(reader);
    uint64_t length;
    if (!field_number(reader, "length", UINT64_MAX, &length) ||
        !field_number(reader, "address", UINT64_MAX - length, &raw->event.address) || !parse_circumstances(reader))
        return false;
    mappings_remove(raw->mappings, raw->event.address, length);
    return !raw->mappings_failed;
}

static bool parse_thread(struct reader *reader)
{
    struct raw_state *raw = state_of(reader);
    uint64_t tid;
    if (!field_number(reader, "thread id", INT32_MAX, &tid))
        return false;
    uint32_t thread = find_thread(raw, tid);
    raw->threads.items[thread].name = catalog_add_string(reader->trace.catalog, field_text(reader));
    return true;
}

static bool parse_clock(struct reader *reader)
{
    return field_number(reader, "time", TRACE_MAX_TOTAL, &reader->trace.facts.start_monotonic_ns);
}

const struct line_type raw_lines[] = {
    {TAG_ALLOCATION, parse_allocation, true},
    {TAG_FREE, parse_release, true},
    {TAG_NODE, modules_parse_node, false},
    {TAG_MAPPING, parse_mapping, true},
    {TAG_UNMAPPING, parse_unmapping, true},
    {TAG_MODULE, modules_parse_module, false},
    {TAG_EXECUTABLE, modules_parse_executable, false},
    {TAG_BUILD_ID, modules_parse_build_id, false},
    {TAG_THREAD, parse_thread, false},
    {TAG_CLOCK, parse_clock, false},
    {0},
};

struct raw_visit {
    const struct raw_state *raw;
    block_visitor *visitor;
    void *context;
};

static void visit_block(void *context, uint64_t address, struct live_block block)
{
    const struct raw_visit *visit = context;
    const struct raw_kind *kind = &visit->raw->kinds.items[block.kind];
    visit->visitor(visit->context, kind->site, address, (uint64_t)kind->size);
}

void raw_visit_blocks(const struct raw_state *raw, block_visitor *visit, void *context)
{
    if (raw)
        block_map_visit(&raw->ledger.blocks, visit_block, &(struct raw_visit){raw, visit, context});
}
