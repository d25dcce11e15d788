#include "attach/trace/common.h"

#include "attach/trace/fields.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAX_MILLISECONDS (UINT64_C(1) << 42)

static uint32_t take_string(struct reader *reader)
{
    return catalog_add_string(reader->trace.catalog, field_text(reader));
}

static bool parse_version(struct reader *reader)
{
    if (reader->file_version) {
        error_set(reader->error, "a second trace begins here");
        return error_set_remedy(reader->error, "to merge traces, name each as a file of its own");
    }
    uint64_t program, version;
    if (!scan_number(&reader->at, &program) || !scan_number(&reader->at, &version))
        return reader_reject_as_foreign(reader);
    if (version < HEAPTRACK_OLDEST_FILE_VERSION || version > HEAPTRACK_FILE_VERSION)
        return error_set(reader->error, "file version %" PRIx64 " is not supported, only 2 and 3 are", version);
    if (reader->at[0] == '\r' && reader->at[strspn(reader->at, "\r")] != '\n')
        return error_set(reader->error, "its lines end in a carriage return alone, not in a newline");
    reader->file_version = version;
    return true;
}

static bool parse_header(struct reader *reader)
{
    struct trace_facts *facts = &reader->trace.facts;
    uint64_t version;
    if (facts->kind != TRACE_UNDECIDED)
        return error_set(reader->error, "the '#H' line must be the second");
    if (!field_number(reader, "format version", UINT64_MAX, &version))
        return false;
    if (version > TRACE_FORMAT_VERSION) {
        error_set(reader->error, "format version %" PRIx64 " is newer than this heapattach", version);
        return error_set_remedy(reader->error, "read it with the release that wrote it, or a later one");
    }
    const char *name = field_word(reader);
    for (enum trace_kind kind = TRACE_PROFILE; kind <= TRACE_RAW; kind++)
        if (strcmp(name, trace_kind_names[kind]) == 0)
            facts->kind = kind;
    facts->from_heaptrack = false;
    return facts->kind != TRACE_UNDECIDED || error_set(reader->error, "'%.40s' is not a kind of trace", name);
}

static bool parse_process(struct reader *reader)
{
    struct trace_facts *facts = &reader->trace.facts;
    if (!field_number(reader, "pid", INT32_MAX, &facts->pid) ||
        !field_number(reader, "start time", MAX_MILLISECONDS * 2, &facts->start_unix_ms))
        return false;
    facts->name = take_string(reader);
    return true;
}

static bool parse_command(struct reader *reader)
{
    reader->trace.facts.command = take_string(reader);
    reader->in_command = reader->trace.facts.from_heaptrack;
    return true;
}

static bool parse_machine(struct reader *reader)
{
    struct trace_facts *facts = &reader->trace.facts;
    uint64_t size;
    if (!field_number(reader, "page size", 1 << 20, &size) ||
        !field_number(reader, "page count", TRACE_MAX_BYTES >> 20, &facts->physical_pages))
        return false;
    if (size == 0)
        return error_set(reader->error, "the page size is 0");
    facts->page_size = size;
    return true;
}

static bool parse_attached(struct reader *reader)
{
    reader->trace.facts.attached = true;
    return true;
}

static bool parse_sampling(struct reader *reader)
{
    return field_number(reader, "sampling interval", UINT64_C(1) << 48, &reader->trace.facts.sample_interval);
}

static bool parse_suppression(struct reader *reader)
{
    uint64_t length;
    scan_number(&reader->at, &length);
    const char *text = field_text(reader);
    if (strncmp(text, "leak:", 5) == 0 && text[5 + strspn(text + 5, "^$")])
        ARRAY_PUSH(&reader->trace.suppressions, catalog_add_string(reader->trace.catalog, text + 5));
    return true;
}

static bool parse_tick(struct reader *reader)
{
    struct trace_facts *facts = &reader->trace.facts;
    uint64_t ms;
    if (!field_number(reader, "time", MAX_MILLISECONDS, &ms))
        return false;
    if (ms < facts->duration_ms && !facts->from_heaptrack)
        return error_set(reader->error, "time runs backwards");
    if (ms > facts->duration_ms)
        facts->duration_ms = ms;
    ARRAY_PUSH(&reader->trace.ticks, facts->duration_ms);
    reader->sink.tick(reader->sink.context);
    return true;
}

static bool parse_resident(struct reader *reader)
{
    uint64_t pages;
    if (!field_number(reader, "resident size", TRACE_MAX_BYTES >> 20, &pages))
        return false;
    reader->sink.resident(reader->sink.context, pages * reader->trace.facts.page_size);
    return true;
}

static bool parse_reading(struct reader *reader, enum memory_reading reading)
{
    uint64_t bytes;
    if (!field_number(reader, "size", TRACE_MAX_BYTES >> 8, &bytes))
        return false;
    reader->sink.reading(reader->sink.context, reading, (int64_t)bytes);
    return true;
}

static bool parse_anonymous(struct reader *reader)
{
    return parse_reading(reader, READING_ANONYMOUS);
}

static bool parse_free_memory(struct reader *reader)
{
    return parse_reading(reader, READING_FREE_MEMORY);
}

static bool parse_set_up_memory(struct reader *reader)
{
    return parse_reading(reader, READING_SET_UP_MEMORY);
}

static bool parse_shared_memory(struct reader *reader)
{
    return parse_reading(reader, READING_SHARED_MEMORY);
}

static bool parse_children(struct reader *reader)
{
    return parse_reading(reader, READING_CHILDREN);
}

static bool parse_has_mappings(struct reader *reader)
{
    reader->trace.facts.has_mappings = true;
    return true;
}

static bool parse_mark(struct reader *reader)
{
    const char *label = field_text(reader);
    struct mark mark = {catalog_add_string(reader->trace.catalog, label), reader->trace.facts.duration_ms};
    ARRAY_PUSH(&reader->trace.marks, mark);
    reader->sink.mark(reader->sink.context, label);
    return true;
}

static bool add_count(struct reader *reader, uint64_t *total)
{
    uint64_t count;
    if (!field_number(reader, "count", TRACE_MAX_TOTAL - *total, &count))
        return false;
    *total += count;
    return true;
}

static bool parse_loss(struct reader *reader)
{
    return add_count(reader, &reader->trace.facts.lost_events);
}

static bool parse_earlier_frees(struct reader *reader)
{
    return add_count(reader, &reader->trace.facts.earlier_frees);
}

static bool parse_warning(struct reader *reader)
{
    const char *name = field_word(reader);
    enum warning_topic topic = 0;
    while (topic < WARNING_NOTE && strcmp(name, warning_topic_names[topic]) != 0)
        topic++;
    const char *text = field_text(reader);
    trace_facts_add_warning(&reader->trace.facts, reader->trace.catalog, topic, *text ? text : "no cause given");
    return true;
}

static bool parse_end(struct reader *reader)
{
    const char *name = field_word(reader);
    for (enum end_reason reason = END_DETACHED; reason <= END_CUT; reason++) {
        if (strcmp(name, end_reason_names[reason]) == 0) {
            reader->trace.facts.end_reason = reason;
            reader->trace.facts.end_cause = take_string(reader);
            reader->has_ended = true;
            return true;
        }
    }
    return error_set(reader->error, "'%.40s' is not a reason for a trace to end", name);
}

/* heaptrack ends a profile with statistics, the last of which is the number of its addresses. */
static bool parse_comment(struct reader *reader)
{
    struct trace_facts *facts = &reader->trace.facts;
    if (facts->from_heaptrack && strcmp(field_word(reader), "ips:") == 0) {
        const char *count = field_word(reader);
        if (*count &&
            strtoull(count, NULL, 10) + reader->profile.first_address + 1 >= reader->trace.catalog->addresses.count)
            facts->end_reason = facts->attached ? END_DETACHED : END_EXITED;
    }
    return true;
}

const struct line_type common_lines[] = {
    {TAG_TICK, parse_tick, false},
    {TAG_RESIDENT, parse_resident, false},
    {TAG_ANONYMOUS, parse_anonymous, false},
    {TAG_FREE_MEMORY, parse_free_memory, false},
    {TAG_SET_UP_MEMORY, parse_set_up_memory, false},
    {TAG_SHARED_MEMORY, parse_shared_memory, false},
    {TAG_CHILD_GROWTH, parse_children, false},
    {TAG_HAS_MAPPINGS, parse_has_mappings, false},
    {TAG_VERSION, parse_version, false},
    {TAG_COMMAND, parse_command, false},
    {TAG_MACHINE, parse_machine, false},
    {TAG_ATTACHED, parse_attached, false},
    {TAG_SUPPRESSION, parse_suppression, false},
    {TAG_HEADER, parse_header, false},
    {TAG_PROCESS, parse_process, false},
    {TAG_SAMPLING, parse_sampling, false},
    {TAG_MARK, parse_mark, false},
    {TAG_LOST, parse_loss, false},
    {TAG_WARNING, parse_warning, false},
    {TAG_END, parse_end, false},
    {TAG_EARLIER_FREES, parse_earlier_frees, false},
    {TAG_COMMENT, parse_comment, false},
    {0},
};
