/* A raw trace's events as CSV, a row each. */
#include "attach/base/text.h"
#include "attach/output/export.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef ARRAY(char *) cell_cache;

struct events_writer {
    const struct view *view;
    cell_cache texts, stacks; /* By the catalog's numbers. */
};

static char *quote(const char *text)
{
    char *printable = text_printable(text ? text : "");
    char *cell = xcalloc(strlen(printable) * 2 + 4, 1), *end = cell;
    bool is_quoted = strpbrk(printable, ",\"") != NULL;
    end = stpcpy(end, is_quoted ? "\"" : "");
    /* A spreadsheet would run these as formulas. */
    end = stpcpy(end, *printable && strchr("=+-@", *printable) ? "'" : "");
    for (const char *at = printable; *at; at++) {
        if (*at == '"')
            *end++ = '"';
        *end++ = *at;
    }
    *end = is_quoted ? '"' : '\0';
    free(printable);
    return cell;
}

static char **cached(cell_cache *cache, uint32_t number)
{
    while (cache->count <= number)
        ARRAY_PUSH(cache, NULL);
    return &cache->items[number];
}

static const char *text_cell(struct events_writer *writer, uint32_t string)
{
    char **cell = cached(&writer->texts, string);
    if (!*cell)
        *cell = quote(catalog_string(writer->view->naming->catalog, string));
    return *cell;
}

static const char *stack_cells(struct events_writer *writer, uint32_t stack)
{
    char **cells = cached(&writer->stacks, stack);
    if (!*cells) {
        struct naming *naming = writer->view->naming;
        const struct trace_frame *frame = naming_own_frame(naming, stack);
        char *name = naming_describe(naming, frame), *function = quote(name);
        *cells = xasprintf("%u,%s,%s,%.0u", stack + 1, function, text_cell(writer, frame->file), frame->line);
        free(function);
        free(name);
    }
    return *cells;
}

static void write_event(void *context, const struct trace *trace, const struct raw_event *event)
{
#define CALL_NAME(id, name) name,
    static const char *const calls[] = {CALLS(CALL_NAME) ""};
    struct events_writer *writer = context;
    FILE *out = writer->view->out;
    /* With a precision of 0, an unknown value of 0 leaves its cell empty. */
    fprintf(out, "%" PRIu64 ",%.0" PRIu64 ",%.0" PRIu64 ",%s,%.*d,%s,%s,0x%" PRIx64 ",", event->time_ns,
            trace->facts.pid, event->tid, text_cell(writer, event->thread_name), event->cpu >= 0,
            event->cpu >= 0 ? event->cpu : 0, event->is_release ? "free" : "alloc", calls[event->call],
            event->address & ~(uint64_t)POOL_ADDRESS_BIT);
    if (event->site == NO_SITE)
        fputs(",,,,\n", out);
    else
        fprintf(out, "%" PRIu64 ",%s\n", event->size, stack_cells(writer, trace->sites.items[event->site].stack));
}

static bool start(const struct view *view, struct observer *observer, struct error *error)
{
    (void)error;
    struct events_writer *writer = xcalloc(1, sizeof *writer);
    writer->view = view;
    fputs("time_ns,pid,tid,thread,cpu,event,call,address,size,stack,function,file,line\n", view->out);
    *observer = (struct observer){.context = writer, .raw_event = write_event};
    return true;
}

static void release_cells(cell_cache *cache)
{
    for (size_t i = 0; i < cache->count; i++)
        free(cache->items[i]);
    free(cache->items);
}

static bool finish(void *context, const struct view *view, const struct result *result, struct error *error)
{
    (void)view, (void)result, (void)error;
    struct events_writer *writer = context;
    release_cells(&writer->texts);
    release_cells(&writer->stacks);
    free(writer);
    return true;
}

const struct export_format events_format = {.name = "events", .needs_raw = true, .start = start, .finish = finish};
