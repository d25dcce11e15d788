/* Splits a trace into lines, and hands each to the parser of its type. */
#include "attach/trace/reader.h"

#include "attach/trace/common.h"
#include "attach/trace/fields.h"
#include "attach/trace/modules.h"
#include "attach/trace/profile.h"
#include "attach/trace/raw.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LINE = 4 << 20 };

#define MAX_COST (UINT64_C(16) << 30) /* Keeps the number of anything within 32 bits. */

struct reader *reader_create(struct catalog *catalog, const struct reader_options *options,
                             const struct trace_sink *sink)
{
    struct reader *reader = xcalloc(1, sizeof *reader);
    reader->sink = *sink;
    reader->options = *options;
    reader->trace.catalog = catalog;
    reader->trace.facts = (struct trace_facts){.kind = TRACE_UNDECIDED, .from_heaptrack = true, .page_size = 4096};
    reader->first_node = (uint32_t)catalog->nodes.count - 1;
    reader->profile.first_address = (uint32_t)catalog->addresses.count - 1;
    ARRAY_PUSH(&reader->trace.ticks, 0);
    ARRAY_PUSH(&reader->profile.strings, 0);
    ARRAY_PUSH(&reader->profile.threads, 0);
    ARRAY_PUSH(&reader->profile.runs, (struct block_run){0});
    return reader;
}

void reader_destroy(struct reader *reader)
{
    profile_deinit(&reader->profile);
    modules_deinit(&reader->modules);
    raw_destroy(reader->raw);
    index_deinit(&reader->site_index);
    free(reader->first_sites.items);
    free(reader->later_sites.items);
    free(reader->trace.sites.items);
    free(reader->trace.ticks.items);
    free(reader->trace.marks.items);
    free(reader->trace.suppressions.items);
    free(reader->trace.segments.items);
    free(reader->partial_line.items);
    free(reader->text.items);
    free(reader);
}

const struct trace *reader_trace(const struct reader *reader)
{
    return &reader->trace;
}

void reader_visit_blocks(const struct reader *reader, block_visitor *visit, void *context)
{
    raw_visit_blocks(reader->raw, visit, context);
}

static const struct line_type *find_type(const struct line_type *types, const char *tag, size_t length)
{
    for (; types->tag; types++)
        if (types->tag[0] == tag[0] && types->tag[1] == (length == 2 ? tag[1] : '\0'))
            return types;
    return NULL;
}

/* heaptrack's traces do not state their kind, which shows in the first of these lines. */
#define RAW_TAGS TAG_EXECUTABLE TAG_MODULE TAG_NODE
#define PROFILE_TAGS TAG_STRING TAG_ADDRESS TAG_KIND TAG_ALLOCATION TAG_FREE

/* Moves the cursor past the line's tag. */
static const struct line_type *take_type(struct reader *reader)
{
    const char *tag = reader->at;
    size_t length = tag[0] == '#' && (uint8_t)tag[1] > ' ' ? 2 : 1;
    if ((uint8_t)tag[length] > ' ')
        return NULL;
    reader->at += length;
    enum trace_kind *kind = &reader->trace.facts.kind;
    if (*kind == TRACE_UNDECIDED && tag[0] && strchr(RAW_TAGS PROFILE_TAGS, tag[0]))
        *kind = strchr(RAW_TAGS, tag[0]) ? TRACE_RAW : TRACE_PROFILE;
    const struct line_type *type = NULL;
    if (*kind != TRACE_UNDECIDED)
        type = find_type(*kind == TRACE_RAW ? raw_lines : profile_lines, tag, length);
    return type ? type : find_type(common_lines, tag, length);
}

/* heaptrack copies the command line as it is, newlines included. It goes on until a line looks like a record. */
static bool continues_command(const struct reader *reader)
{
    const char *line = reader->at, *fields = line + 1;
    uint64_t number;
    if (!reader->in_command || (*line == TAG_ATTACHED[0] && (*fields == '\n' || *fields == '\r')) ||
        strncmp(line, TAG_SUPPRESSION " leak:", strlen(TAG_SUPPRESSION " leak:")) == 0)
        return false;
    return *line == '#' ||
           !(reader->file_version < HEAPTRACK_FILE_VERSION ? *fields == ' ' : scan_number(&fields, &number));
}

static bool parse_line(struct reader *reader, bool *is_event)
{
    if (reader->line_number == 1 && strncmp(reader->at, "\xef\xbb\xbf", 3) == 0)
        reader->at += 3;
    const char *line = reader->at;
    if (((uint8_t)*line <= ' ' && line[strspn(line, " \t\r")] == '\n') || continues_command(reader))
        return true;
    if (!reader->file_version && *line != TAG_VERSION[0])
        return *line == '#' || reader_reject_as_foreign(reader);
    const struct line_type *type = take_type(reader);
    if (!type && !reader->file_version)
        return reader_reject_as_foreign(reader);
    if (!type && *line == TAG_STRING[0] && reader->trace.facts.kind == TRACE_RAW &&
        !reader->trace.facts.from_heaptrack) {
        error_set(reader->error, "this raw trace has been through heaptrack_interpret");
        return error_set_remedy(reader->error, "give heapattach the raw trace itself");
    }
    if (!type)
        return *line == '#' || error_set(reader->error, "no line of a trace begins like this one");
    if (reader->has_ended && strcmp(type->tag, TAG_COMMENT) != 0 && strcmp(type->tag, TAG_VERSION) != 0)
        return error_set(reader->error, "the trace goes on after its '#E' line");
    *is_event = type->is_event;
    reader->in_command = false;
    return type->parse(reader);
}

static bool read_line(struct reader *reader)
{
    const char *line = reader->at;
    bool is_event = false;
    reader->line_number++;
    if (!parse_line(reader, &is_event))
        return false;
    reader->at = (const char *)rawmemchr(reader->at, '\n') + 1;
    if (is_event)
        return true;
    reader->cost += COST_PER_LINE + (uint64_t)(reader->at - line);
    if (reader->cost > FREE_COST + COST_PER_STORED_BYTE * reader->stored_bytes)
        return reader_reject_as_bomb(reader);
    return reader->cost < MAX_COST || error_set(reader->error, "it has more than 16 GiB of definitions");
}

/* The text is whole lines. */
static bool read_lines(struct reader *reader, const char *text, const char *end)
{
    for (reader->at = text; reader->at < end;) {
        if (reader->profile.kinds.count && !reader->has_ended && !profile_read_events(reader, end))
            return false;
        if (reader->at < end && !read_line(reader))
            return false;
    }
    return true;
}

static bool keep_partial_line(struct reader *reader, const char *text, size_t size)
{
    if (reader->partial_line.count + size > MAX_LINE) {
        reader->line_number++;
        return reader->file_version ? error_set(reader->error, "the line is longer than 4 MiB")
                                    : reader_reject_as_foreign(reader);
    }
    while (reader->partial_line.capacity <= reader->partial_line.count + size)
        reader->partial_line.items = array_grow(reader->partial_line.items, &reader->partial_line.capacity, 1);
    memcpy(reader->partial_line.items + reader->partial_line.count, text, size);
    reader->partial_line.count += size;
    return true;
}

static bool read_partial_line(struct reader *reader)
{
    size_t size = reader->partial_line.count;
    reader->partial_line.count = 0;
    return read_lines(reader, reader->partial_line.items, reader->partial_line.items + size);
}

bool reader_feed_from_file(struct reader *reader, const char *text, size_t size, uint64_t position, struct error *error)
{
    reader->stored_bytes = position;
    const char *end = text + size, *last_newline = memrchr(text, '\n', size);
    bool ok = true;
    reader->error = error;
    if (last_newline) {
        const char *second_line = (const char *)rawmemchr(text, '\n') + 1;
        ok = keep_partial_line(reader, text, (size_t)(second_line - text)) && read_partial_line(reader) &&
             read_lines(reader, second_line, last_newline + 1);
        text = last_newline + 1;
    }
    return (ok && keep_partial_line(reader, text, (size_t)(end - text))) ||
           error_add_context(error, "line %" PRIu64, reader->line_number);
}

bool reader_feed(struct reader *reader, const char *text, size_t size, struct error *error)
{
    return reader_feed_from_file(reader, text, size, reader->stored_bytes + size, error);
}

bool reader_locate_failure(const struct reader *reader, struct error *error)
{
    return reader->line_number > 0 && error_add_context(error, "line %" PRIu64, reader->line_number + 1);
}

bool reader_pull(struct reader *reader, struct input *input, bool *at_end, struct error *error)
{
    const char *text;
    size_t size;
    if (!input_read(input, &text, &size, error))
        return reader_locate_failure(reader, error);
    *at_end = size == 0;
    return reader_feed_from_file(reader, text, size, input_position(input), error);
}

/* A last line without its newline may have lost digits too: "+ 1f" would become "+ 1", another kind of allocation.
 * That cannot happen while all kinds have one digit. */
static bool last_line_may_be_whole(const struct reader *reader)
{
    const char *line = reader->partial_line.items;
    if (reader->partial_line.count == 0)
        return false;
    if (reader->trace.facts.from_heaptrack)
        return (*line != TAG_ALLOCATION[0] && *line != TAG_FREE[0]) || reader->profile.kinds.count <= 16;
    return reader->partial_line.count > 1 && memcmp(line, TAG_END, strlen(TAG_END)) == 0;
}

bool reader_finish(struct reader *reader, bool is_cut, struct error *error)
{
    if (!is_cut && last_line_may_be_whole(reader) && !reader_feed(reader, "\n", 1, error)) {
        if (!reader->file_version || reader->has_wrong_total)
            return false;
        *error = (struct error){0};
        is_cut = true;
    }
    if (is_cut || reader->trace.facts.end_reason == END_STILL_RECORDING)
        reader->trace.facts.end_reason = END_CUT;
    return reader->file_version || error_set(error, is_cut ? "it is cut off before its first line" : "it is empty");
}
