/* heaptrack's interpreted format, with none of our extensions. Strings, addresses and nodes keep the catalog's
 * numbers, and several traces follow one another in time. */
#include "attach/analysis/caveats.h"
#include "attach/base/text.h"
#include "attach/output/export.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Blocks that share some bytes evenly. A summary or a sample does not say more about them. */
struct blocks {
    uint32_t node;
    int64_t count, bytes;
};

struct heaptrack_writer {
    FILE *out;
    bool has_header, is_too_long;
    size_t strings, addresses, nodes; /* The next to define. */
    struct index kinds;
    uint64_t page_size, ms, earlier_traces_ms;
    ARRAY(struct blocks) pending; /* A batch's allocations follow its frees, so that it makes no false peak. */
};

static void write_text(FILE *out, const char *prefix, const char *text)
{
    char *printable = text_printable(text);
    fprintf(out, "%s%.4000s\n", prefix, printable);
    free(printable);
}

static void write_header(struct heaptrack_writer *writer, const struct catalog *catalog,
                         const struct trace_facts *facts)
{
    if (writer->has_header)
        return;
    writer->has_header = true;
    writer->page_size = facts->page_size;
    fputs("v 10400 3" HEAPTRACK_EXPORT_COMMENT, writer->out);
    if (facts->command)
        write_text(writer->out, "X ", catalog_string(catalog, facts->command));
    fprintf(writer->out, "I %" PRIx64 " %" PRIx64 "\n%s", facts->page_size, facts->physical_pages,
            facts->attached ? "A\n" : "");
}

static void write_definitions(struct heaptrack_writer *writer, const struct catalog *catalog)
{
    for (; writer->strings < catalog->strings.count; writer->strings++) {
        char *printable = text_printable(catalog->strings.items[writer->strings]);
        fprintf(writer->out, "s %zx %s\n", strlen(printable), printable);
        free(printable);
    }
    for (; writer->addresses < catalog->addresses.count; writer->addresses++) {
        const struct address *address = &catalog->addresses.items[writer->addresses];
        const struct trace_frame *frames = &catalog->frames.items[address->first_frame];
        fprintf(writer->out, "i %" PRIx64 " %x", address->ip, frames[0].module);
        for (size_t i = 0; i < address->frame_count; i++) {
            if (frames[i].file || address->frame_count > 1)
                fprintf(writer->out, " %x %x %x", frames[i].function, frames[i].file, frames[i].line);
            else if (frames[i].function)
                fprintf(writer->out, " %x", frames[i].function);
        }
        fputc('\n', writer->out);
    }
    for (; writer->nodes < catalog->nodes.count; writer->nodes++)
        fprintf(writer->out, "t %x %x\n", catalog->nodes.items[writer->nodes].address,
                catalog->nodes.items[writer->nodes].parent);
}

static void write_event(struct heaptrack_writer *writer, char sign, uint32_t node, int64_t size)
{
    uint32_t kind;
    if (index_add(&writer->kinds, hash_combine(node, (uint64_t)size), &kind))
        fprintf(writer->out, "a %" PRIx64 " %x\n", (uint64_t)size, node);
    /* This is nearly every line, and fprintf would take most of the export's time. */
    char line[12], *start = line + sizeof line;
    *--start = '\n';
    do
        *--start = "0123456789abcdef"[kind % 16];
    while (kind /= 16);
    *--start = ' ';
    *--start = sign;
    fwrite_unlocked(start, 1, (size_t)(line + sizeof line - start), writer->out);
}

static void write_blocks(struct heaptrack_writer *writer, char sign, struct blocks blocks)
{
    for (int64_t i = 0; i < blocks.count; i++)
        write_event(writer, sign, blocks.node, blocks.bytes / blocks.count + (i < blocks.bytes % blocks.count));
}

static void write_change(void *context, const struct trace *trace, const struct site_change *change)
{
    struct heaptrack_writer *writer = context;
    writer->is_too_long |= (change->allocations | change->frees) > UINT32_MAX;
    if (writer->is_too_long)
        return;
    write_header(writer, trace->catalog, &trace->facts);
    write_definitions(writer, trace->catalog);
    uint32_t node = trace->catalog->stacks.items[trace->sites.items[change->site].stack];
    int64_t growth = change->bytes - change->freed;
    int64_t pairs =
        MAX(MIN(change->temporary, MIN(change->allocations - (growth > 0), change->frees - (growth < 0))), 0);
    for (int64_t i = 0; i < pairs; i++) {
        write_event(writer, '+', node, 0);
        write_event(writer, '-', node, 0);
    }
    write_blocks(writer, '-', (struct blocks){node, MAX(change->frees - pairs, growth < 0), MAX(-growth, 0)});
    if (change->allocations > pairs || growth > 0)
        ARRAY_PUSH(&writer->pending, (struct blocks){node, MAX(change->allocations - pairs, 1), MAX(growth, 0)});
}

static void write_pending(void *context)
{
    struct heaptrack_writer *writer = context;
    for (size_t i = 0; i < writer->pending.count; i++)
        write_blocks(writer, '+', writer->pending.items[i]);
    writer->pending.count = 0;
}

static void begin_trace(void *context)
{
    struct heaptrack_writer *writer = context;
    write_pending(writer);
    writer->earlier_traces_ms = writer->ms;
}

static void write_tick(void *context, const struct trace *trace)
{
    struct heaptrack_writer *writer = context;
    if (trace_tick(trace) == 0)
        return;
    write_header(writer, trace->catalog, &trace->facts);
    writer->ms = writer->earlier_traces_ms + trace->facts.duration_ms;
    fprintf(writer->out, "c %" PRIx64 "\n", writer->ms);
}

static void write_resident(void *context, const struct trace *trace, uint64_t bytes)
{
    struct heaptrack_writer *writer = context;
    write_header(writer, trace->catalog, &trace->facts);
    fprintf(writer->out, "R %" PRIx64 "\n", bytes / writer->page_size);
}

static bool start(const struct view *view, struct observer *observer, struct error *error)
{
    (void)error;
    struct heaptrack_writer *writer = xcalloc(1, sizeof *writer);
    *writer = (struct heaptrack_writer){.out = view->out, .strings = 1, .addresses = 1, .nodes = 1};
    *observer = (struct observer){.context = writer,
                                  .begin = begin_trace,
                                  .change = write_change,
                                  .settle = write_pending,
                                  .tick = write_tick,
                                  .resident = write_resident};
    return true;
}

static void write_end(struct heaptrack_writer *writer, const struct result *result)
{
    write_header(writer, result->catalog, &result->recordings.items[0].facts);
    write_pending(writer);
    for (size_t i = 0; i < result->suppressions.count; i++)
        write_text(writer->out, "S leak:", catalog_string(result->catalog, result->suppressions.items[i].pattern));
    /* These statistics mark heaptrack's trace as whole. An export must not gain a verdict that its source lacks. */
    if (!caveats_are_grave(result) && !result->sample_interval)
        fprintf(writer->out, "# strings: %zu\n# ips: %zu\n", writer->strings - 1, writer->addresses - 1);
}

static bool finish(void *context, const struct view *view, const struct result *result, struct error *error)
{
    (void)view;
    struct heaptrack_writer *writer = context;
    if (result)
        write_end(writer, result);
    bool ok = !writer->is_too_long || error_set(error, "it sums up too many allocations to write a line for each");
    index_deinit(&writer->kinds);
    free(writer->pending.items);
    free(writer);
    return ok;
}

const struct export_format heaptrack_format = {.name = "heaptrack", .start = start, .finish = finish};
