#include "attach/trace/profile.h"

#include "attach/trace/fields.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

void profile_deinit(struct profile_state *profile)
{
    free(profile->strings.items);
    free(profile->threads.items);
    free(profile->kinds.items);
    free(profile->newest_runs.items);
    free(profile->runs.items);
    free(profile->biases.items);
    index_deinit(&profile->module_index);
}

static bool field_string_number(struct reader *reader, uint32_t *string)
{
    if (!field_reference(reader, "string", reader->profile.strings.count, string))
        return false;
    *string = reader->profile.strings.items[*string];
    return true;
}

static bool field_thread(struct reader *reader, uint32_t *name)
{
    if (!field_reference(reader, "thread", reader->profile.threads.count, name))
        return false;
    *name = reader->profile.threads.items[*name];
    return true;
}

static bool parse_string(struct reader *reader)
{
    const char *text = field_string(reader, true);
    if (text)
        ARRAY_PUSH(&reader->profile.strings, catalog_add_string(reader->trace.catalog, text));
    return text != NULL;
}

static bool parse_thread(struct reader *reader)
{
    ARRAY_PUSH(&reader->profile.threads, catalog_add_string(reader->trace.catalog, field_text(reader)));
    return true;
}

static bool parse_module(struct reader *reader)
{
    struct profile_state *profile = &reader->profile;
    uint32_t path, number;
    uint64_t bias;
    if (!field_string_number(reader, &path) || !field_number(reader, "load bias", UINT64_MAX, &bias))
        return false;
    if (index_add(&profile->module_index, path, &number))
        ARRAY_PUSH(&profile->biases, 0);
    profile->biases.items[number] = bias;
    reader_add_build_id(reader, path, field_word(reader));
    return true;
}

static bool parse_address(struct reader *reader)
{
    struct catalog *catalog = reader->trace.catalog;
    size_t first_frame = catalog->frames.count;
    uint32_t module, number;
    uint64_t ip;
    if (!field_number(reader, "address", UINT64_MAX, &ip) || !field_string_number(reader, &module))
        return false;
    uint64_t bias =
        index_find(&reader->profile.module_index, module, &number) ? reader->profile.biases.items[number] : 0;
    do {
        struct trace_frame frame = {.module = module, .offset = ip - bias};
        uint64_t line = 0;
        if ((field_is_next(reader) && !field_string_number(reader, &frame.function)) ||
            (field_is_next(reader) && !field_string_number(reader, &frame.file)) ||
            !field_optional_number(reader, "line number", UINT32_MAX, &line))
            return false;
        frame.line = (uint32_t)line;
        ARRAY_PUSH(&catalog->frames, frame);
        reader->cost += sizeof frame;
    } while (field_is_next(reader));
    catalog_add_address(catalog, ip ? ip : CUT_STACK_WORD, first_frame);
    return true;
}

static bool parse_node(struct reader *reader)
{
    struct catalog *catalog = reader->trace.catalog;
    uint32_t first = reader->profile.first_address, address, parent;
    if (!field_reference(reader, "address", catalog->addresses.count - first, &address) || !field_node(reader, &parent))
        return false;
    catalog_add_node(catalog, address ? first + address : 0, parent);
    return true;
}

static bool parse_kind(struct reader *reader)
{
    struct site site = {0};
    uint32_t node;
    uint64_t bytes, count = 1;
    if (!field_number(reader, "size", TRACE_MAX_BYTES, &bytes) || !field_node(reader, &node))
        return false;
    uint64_t size = bytes;
    if (!reader->trace.facts.from_heaptrack &&
        ((field_is_next(reader) && !field_thread(reader, &site.thread)) ||
         (reader->trace.facts.sample_interval && (!field_optional_number(reader, "size", TRACE_MAX_BYTES, &size) ||
                                                  !field_optional_number(reader, "count", UINT32_MAX, &count)))))
        return false;
    struct block kind = {.bytes = (int64_t)bytes, .size = (int64_t)size, .count = (uint32_t)count};
    if (!reader_add_site(reader, node, site, &kind.site))
        return false;
    ARRAY_PUSH(&reader->profile.kinds, kind);
    if (reader->options.infer_ages && reader->trace.facts.from_heaptrack)
        ARRAY_PUSH(&reader->profile.newest_runs, 0);
    reader->cost += sizeof kind;
    return true;
}

static void remember_birth(struct profile_state *profile, uint32_t *newest, uint32_t now)
{
    if (!*newest || profile->runs.items[*newest].birth != now) {
        if (!profile->spare_run) {
            profile->spare_run = (uint32_t)profile->runs.count;
            ARRAY_PUSH(&profile->runs, (struct block_run){0});
        }
        uint32_t run = profile->spare_run;
        profile->spare_run = profile->runs.items[run].older;
        profile->runs.items[run] = (struct block_run){.birth = now, .older = *newest};
        *newest = run;
    }
    profile->runs.items[*newest].count++;
}

static uint32_t recall_birth(struct profile_state *profile, uint32_t *newest, uint32_t now)
{
    uint32_t number = *newest;
    if (!number)
        return now;
    struct block_run *run = &profile->runs.items[number];
    if (--run->count == 0) {
        *newest = run->older;
        run->older = profile->spare_run;
        profile->spare_run = number;
    }
    return run->birth;
}

static inline struct trace_event make_event(const struct profile_state *profile, uint32_t now, bool is_free,
                                            uint64_t kind, uint64_t age, uint64_t flags)
{
    if (!is_free)
        return (struct trace_event){&profile->kinds.items[kind], now, 0};
    return (struct trace_event){&profile->kinds.items[kind], now - (uint32_t)age,
                                (flags & (EVENT_TEMPORARY | EVENT_MISSED)) | EVENT_IS_FREE};
}

/* heaptrack writes neither ages nor flags. */
static void infer_details(struct reader *reader, struct trace_event *events, size_t count)
{
    struct profile_state *profile = &reader->profile;
    const struct block *latest = profile->latest_kind ? &profile->kinds.items[profile->latest_kind - 1] : NULL;
    for (struct trace_event *event = events; event < events + count; event++) {
        bool is_free = event->flags;
        event->flags |= (uint32_t)(is_free & (event->block == latest)) * EVENT_TEMPORARY;
        latest = is_free ? NULL : event->block;
    }
    profile->latest_kind = latest ? (size_t)(latest - profile->kinds.items) + 1 : 0;
    for (struct trace_event *event = events; reader->options.infer_ages && event < events + count; event++) {
        uint32_t *newest = &profile->newest_runs.items[event->block - profile->kinds.items];
        if (event->flags)
            event->birth = recall_birth(profile, newest, event->birth);
        else
            remember_birth(profile, newest, event->birth);
    }
}

static bool apply(struct reader *reader, struct trace_event *events, size_t count)
{
    if (reader->trace.facts.from_heaptrack)
        infer_details(reader, events, count);
    return reader_apply(reader, events, count);
}

#define EACH_BYTE UINT64_C(0x0101010101010101)

static inline uint64_t load_word(const char *text)
{
    uint64_t word;
    memcpy(&word, text, sizeof word);
    return le64toh(word);
}

/* Decodes the lowercase hex digits in the low `bits` of a word, with no branch on their number, which is too random to
 * predict. Any other character fails the comparison with its value's spelling. */
static inline bool decode_word(uint64_t text, unsigned bits, uint64_t *number)
{
    uint64_t digits = (text + (text >> 6 & EACH_BYTE) * 9) & EACH_BYTE * 15;
    uint64_t spelling = digits + EACH_BYTE * '0' + ((digits + EACH_BYTE * 6) >> 4 & EACH_BYTE) * ('a' - '0' - 10);
    if (bits == 0 || (spelling ^ text) << (64 - bits))
        return false;
    digits <<= 64 - bits;
    digits = (digits * 0x1001 >> 8) & 0x00ff00ff00ff00ff;
    digits = (digits * 0x1000001 >> 16) & 0x0000ffff0000ffff;
    *number = digits * 0x1000000000001 >> 32;
    return true;
}

/* scan_number() for up to seven digits. It reads nine bytes. */
static inline bool scan_short_number(const char **cursor, uint64_t *number)
{
    uint64_t text = load_word(*cursor + 1);
    /* Adding 0x5f sets the top bit of all that is above a space. */
    unsigned bits = (unsigned)__builtin_ctzll((~(text + EACH_BYTE * 0x5f) & EACH_BYTE * 0x80) | UINT64_C(1) << 63) - 7;
    if (**cursor != ' ' || !decode_word(text, bits, number))
        return false;
    *cursor += 1 + bits / 8;
    return true;
}

bool profile_read_events(struct reader *reader, const char *end)
{
    enum { LONGEST_READ = 32, BATCH = 256 };
    struct trace_event events[BATCH];
    const char *line = reader->at;
    const struct profile_state *profile = &reader->profile;
    uint32_t now = trace_tick(&reader->trace);
    for (size_t count = BATCH; count == BATCH;) {
        /* '+' and '-' are two apart. */
        for (count = 0; count < BATCH && end - line >= LONGEST_READ && ((*line - '+') & ~2) == 0; count++) {
            const char *at = line + 1;
            uint64_t kind, age = 0, flags = 0;
            if (!scan_short_number(&at, &kind) || kind >= profile->kinds.count)
                break;
            if (*at != '\n' && (!scan_short_number(&at, &age) || age > now ||
                                (*at != '\n' && (!scan_short_number(&at, &flags) || *at != '\n'))))
                break;
            events[count] = make_event(profile, now, *line == '-', kind, age, flags);
            line = at + 1;
        }
        reader->line_number += count;
        if (count && !apply(reader, events, count))
            return false;
    }
    reader->at = line;
    return true;
}

static bool read_event(struct reader *reader, bool is_free)
{
    uint32_t kind;
    uint64_t age = 0, flags = 0;
    if (!field_reference(reader, "allocation kind", reader->profile.kinds.count, &kind) ||
        (is_free && (!field_optional_number(reader, "age", trace_tick(&reader->trace), &age) ||
                     !field_optional_number(reader, "flags", UINT64_MAX, &flags))))
        return false;
    struct trace_event event = make_event(&reader->profile, trace_tick(&reader->trace), is_free, kind, age, flags);
    return apply(reader, &event, 1);
}

static bool parse_allocation(struct reader *reader)
{
    return read_event(reader, false);
}

static bool parse_release(struct reader *reader)
{
    return read_event(reader, true);
}

/* The first summaries gave no variance. No sample stands for more than an interval's bytes, or half as many blocks. */
static bool field_variance(struct reader *reader, int64_t count, int64_t bytes, struct sample_variance *variance)
{
    uint64_t interval = reader->trace.facts.sample_interval, of_count, of_bytes;
    if (!field_is_next(reader)) {
        *variance = (struct sample_variance){(double)count * (double)interval / 2, (double)bytes};
        return true;
    }
    if (!field_number(reader, "variance", UINT64_MAX, &of_count) ||
        !field_number(reader, "variance", UINT64_MAX, &of_bytes))
        return false;
    *variance = (struct sample_variance){(double)of_count, (double)of_bytes};
    return true;
}

/* `#d` and `#m` lines differ in their last two fields. */
static bool read_change(struct reader *reader, bool is_mapping)
{
    static const char *const names[] = {"count", "size", "count", "size", "count", "count"};
    struct site site = {.is_mapping = is_mapping};
    uint32_t node, now = trace_tick(&reader->trace);
    uint64_t age, values[LENGTH_OF(names)];
    if (!field_node(reader, &node) || !field_thread(reader, &site.thread) || !field_number(reader, "age", now, &age))
        return false;
    for (size_t i = 0; i < LENGTH_OF(names); i++)
        if (!field_number(reader, names[i], TRACE_MAX_BYTES, &values[i]))
            return false;
    struct site_change change = {
        .birth = now - (uint32_t)age,
        .allocations = (int64_t)values[0],
        .bytes = (int64_t)values[1],
        .frees = (int64_t)values[2],
        .freed = (int64_t)values[3],
    };
    if (is_mapping) {
        site.protection = (uint32_t)values[4];
        site.map_flags = (uint32_t)values[5];
    } else {
        change.temporary = (int64_t)values[4];
        change.missed = (int64_t)values[5];
        if (reader->trace.facts.sample_interval &&
            (!field_variance(reader, change.allocations, change.bytes, &change.allocated_variance) ||
             !field_variance(reader, change.frees, change.freed, &change.freed_variance)))
            return false;
    }
    return reader_add_site(reader, node, site, &change.site) &&
           (reader->sink.change(reader->sink.context, &change) || reader_reject_total(reader));
}

static bool parse_change(struct reader *reader)
{
    return read_change(reader, false);
}

static bool parse_batch_end(struct reader *reader)
{
    reader->sink.settle(reader->sink.context);
    return true;
}

static bool parse_mapping_change(struct reader *reader)
{
    return read_change(reader, true);
}

const struct line_type profile_lines[] = {
    {TAG_NODE, parse_node, false},
    {TAG_KIND, parse_kind, false},
    {TAG_CHANGE, parse_change, true},
    {TAG_ALLOCATION, parse_allocation, true},
    {TAG_FREE, parse_release, true},
    {TAG_ADDRESS, parse_address, false},
    {TAG_STRING, parse_string, false},
    {TAG_BATCH_END, parse_batch_end, false},
    {TAG_MAPPING, parse_mapping_change, true},
    {TAG_THREAD, parse_thread, false},
    {TAG_BUILD_ID, parse_module, false},
    {0},
};
