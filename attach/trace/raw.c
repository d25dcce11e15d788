/* The events of raw traces, whose frees are paired here by address. */
#include "attach/ledger/ledger.h"
#include "attach/ledger/mappings.h"
#include "attach/ledger/weight.h"
#include "attach/trace/parser.h"

#include <stdlib.h>

struct live_block {
    int64_t size;
    uint32_t site, count, birth;
    uint32_t thread; /* In a spare entry, the next spare one. */
};

struct thread {
    uint32_t name;
    uint64_t latest_block;
};

struct raw_state {
    struct ledger ledger; /* Numbers in `blocks`. */
    ARRAY(struct live_block) blocks;
    uint32_t spare_block;
    struct mappings *mappings;
    bool mappings_failed;
    struct index thread_index;
    ARRAY(struct thread) threads;
    uint32_t thread;
    struct raw_event event; /* The latest, whose time, thread and CPU the next one builds on. */
};

static uint32_t find_thread(struct raw_state *raw, uint64_t tid)
{
    uint32_t number;
    if (index_add(&raw->thread_index, tid, &number))
        ARRAY_PUSH(&raw->threads, (struct thread){0});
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

static bool change_mapping(struct reader *reader, const struct mapping_origin *origin, struct change *change)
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
    struct change change = {.frees = last, .freed = (int64_t)bytes};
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
        ARRAY_PUSH(&raw->blocks, (struct live_block){0});
        find_thread(raw, 0);
    }
    return reader->raw;
}

void raw_destroy(struct raw_state *raw)
{
    if (!raw)
        return;
    ledger_deinit(&raw->ledger);
    mappings_destroy(raw->mappings);
    index_deinit(&raw->thread_index);
    free(raw->blocks.items);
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

static struct block weigh(const struct reader *reader, const struct live_block *live)
{
    struct block block = {.bytes = live->size, .size = live->size, .site = live->site, .count = live->count};
    if (reader->trace.facts.sample_interval)
        block.bytes = (int64_t)weight_bytes((uint64_t)live->size, reader->trace.facts.sample_interval);
    return block;
}

static uint32_t sampled_count(const struct reader *reader, int64_t size)
{
    uint64_t random = reader->line_number;
    uint64_t count = weight_of_sample((uint64_t)size, reader->trace.facts.sample_interval, &random).count;
    return count < UINT32_MAX ? (uint32_t)count : UINT32_MAX;
}

static bool retire(struct reader *reader, uint64_t number, unsigned flags)
{
    struct raw_state *raw = reader->raw;
    struct live_block *live = &raw->blocks.items[number];
    struct block block = weigh(reader, live);
    live->thread = raw->spare_block;
    raw->spare_block = (uint32_t)number;
    return reader_apply(reader, &(struct event){&block, live->birth, flags | EVENT_IS_FREE}, 1);
}

static bool parse_allocation(struct reader *reader)
{
    struct raw_state *raw = state_of(reader);
    uint64_t size, replaced;
    if (!field_number(reader, "size", TRACE_MAX_BYTES, &size) || !field_node(reader, &raw->event.node) ||
        !field_number(reader, "address", UINT64_MAX, &raw->event.address) || !parse_circumstances(reader))
        return false;
    if (!raw->event.address)
        return true;
    struct thread *thread = &raw->threads.items[raw->thread];
    struct live_block live = {
        .size = (int64_t)size, .count = 1, .birth = trace_tick(&reader->trace), .thread = raw->thread};
    if (reader->trace.facts.sample_interval)
        live.count = sampled_count(reader, live.size);
    if (!reader_add_site(reader, raw->event.node, (struct site){.thread = thread->name}, &live.site))
        return false;
    if (!raw->spare_block) {
        raw->spare_block = (uint32_t)raw->blocks.count;
        ARRAY_PUSH(&raw->blocks, (struct live_block){0});
    }
    uint32_t number = raw->spare_block;
    raw->spare_block = raw->blocks.items[number].thread;
    raw->blocks.items[number] = live;
    thread->latest_block = raw->event.address;
    if (ledger_add(&raw->ledger, raw->event.address, number, &replaced) && !retire(reader, replaced, EVENT_MISSED))
        return false;
    announce(reader, false, live.site, size);
    struct block block = weigh(reader, &live);
    return reader_apply(reader, &(struct event){&block, live.birth, 0}, 1);
}

static bool parse_release(struct reader *reader)
{
    struct raw_state *raw = state_of(reader);
    uint64_t number;
    if (!field_number(reader, "address", UINT64_MAX, &raw->event.address) || !parse_circumstances(reader))
        return false;
    if (!raw->event.address)
        return true;
    if (!ledger_take(&raw->ledger, raw->event.address, &number)) {
        reader->trace.facts.earlier_frees++;
        announce(reader, true, NO_SITE, 0);
        return true;
    }
    const struct live_block *live = &raw->blocks.items[number];
    unsigned flags = EVENT_ON_OTHER_THREAD;
    if (live->thread == raw->thread)
        flags = raw->threads.items[raw->thread].latest_block == raw->event.address ? EVENT_TEMPORARY : 0;
    announce(reader, true, live->site, (uint64_t)live->size);
    return retire(reader, number, flags);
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
    if (length == 0)
        return true;
    struct mapping_origin origin = {
        .node = raw->event.node,
        .thread = raw->threads.items[raw->thread].name,
        .tick = trace_tick(&reader->trace),
        .protection = (uint32_t)protection,
        .flags = (uint32_t)flags,
    };
    struct change change = {.allocations = 1, .bytes = (int64_t)length};
    mappings_add(raw->mappings, raw->event.address, length, &origin);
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
    if (length > 0)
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
    {"+", parse_allocation, true},
    {"-", parse_release, true},
    {"t", modules_parse_node, false},
    {"#m", parse_mapping, true},
    {"#u", parse_unmapping, true},
    {"m", modules_parse_module, false},
    {"x", modules_parse_executable, false},
    {"#B", modules_parse_build_id, false},
    {"#T", parse_thread, false},
    {"#C", parse_clock, false},
    {0},
};

struct visit {
    const struct raw_state *raw;
    block_visitor *visitor;
    void *context;
};

static void visit_block(void *context, uint64_t address, uint64_t number)
{
    const struct visit *visit = context;
    const struct live_block *live = &visit->raw->blocks.items[number];
    visit->visitor(visit->context, live->site, address, (uint64_t)live->size);
}

void reader_visit_blocks(const struct reader *reader, block_visitor *visit, void *context)
{
    if (reader->raw)
        ledger_visit(&reader->raw->ledger, visit_block, &(struct visit){reader->raw, visit, context});
}
