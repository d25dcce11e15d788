/* Feeds events to the real writers of any kind of trace, and reads what they wrote. */
#pragma once

#include "attach/analysis/result.h"
#include "attach/write/profile_writer.h"
#include "tests/unit/unit.h"
#include "track/drain/raw_writer.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Node N, from 1 on, is a stack of one frame at this address plus N. */
enum { TEST_STACKS = 6, FIRST_IP = 0x1000 };

struct written_trace {
    int fd;
    struct trace_output *output;
    struct stamp_clock clock;
    struct profile_writer *profile;
    struct raw_writer raw;
    struct sink *sink;
    uint64_t ms;
    struct fd_writer out;
};

/* [0] has the totals. */
struct stack_figures {
    struct figures of[TEST_STACKS + 1];
    uint64_t earlier_frees;
};

static inline const struct located_module *no_module(void *context, uint64_t address)
{
    (void)context, (void)address;
    return NULL;
}

static inline struct written_trace *written_trace_begin(enum trace_kind kind, uint64_t sample_interval)
{
    struct written_trace *trace = xcalloc(1, sizeof *trace);
    trace->fd = memfd_create("trace", 0);
    trace->output = trace_output_create(&(struct trace_file){.path = "-", .fd = trace->fd},
                                        (struct trace_output_limits){UINT64_MAX, 1 << 30});
    fd_writer_init(&trace->out, trace_output_deliver, trace->output);
    trace_write_header(&trace->out, &(struct trace_header){kind, 1, 1, "test", "test", true, sample_interval});
    fd_writer_flush(&trace->out);
    if (kind == TRACE_RAW) {
        raw_writer_init(&trace->raw, &trace->out, &trace->clock, "/test");
        trace->sink = &trace->raw.sink;
    } else {
        trace->profile =
            profile_writer_create(&trace->out, trace->output,
                                  (struct profile_settings){kind == TRACE_SUMMARY, sample_interval, no_module, NULL});
        trace->sink = profile_writer_sink(trace->profile);
    }
    for (uint64_t node = 1; node <= TEST_STACKS; node++)
        trace->sink->node(trace->sink, FIRST_IP + node, 0);
    return trace;
}

static inline void written_trace_add(struct written_trace *trace, struct event event)
{
    trace->sink->events(trace->sink, &event, 1);
}

/* Ticks are 10 ms long. The mark may be NULL. */
static inline void written_trace_tick(struct written_trace *trace, const char *mark)
{
    trace->sink->end_tick(trace->sink);
    trace_write_number(&trace->out, TAG_TICK, trace->ms += 10);
    if (mark)
        trace_write_text(&trace->out, TAG_MARK, mark);
}

static inline void written_trace_end(struct written_trace *trace)
{
    written_trace_tick(trace, NULL);
    trace_write_end(&trace->out, END_DETACHED, NULL);
    fd_writer_flush(&trace->out);
    assert_int_equal(trace_output_finish(trace->output), 0);
}

static inline void written_trace_destroy(struct written_trace *trace)
{
    trace_output_destroy(trace->output);
    if (trace->profile)
        profile_writer_destroy(trace->profile);
    close(trace->fd);
    free(trace);
}

static inline struct stack_figures stack_figures_of(const struct result *result)
{
    const struct catalog *catalog = result->catalog;
    struct stack_figures figures = {{result->totals}, result_facts(result).earlier_frees};
    /* A stack without samples is not listed, and has the margin of an empty total. */
    for (size_t node = 1; node <= TEST_STACKS; node++)
        figures.of[node].sample_interval = result->totals.sample_interval;
    for (size_t i = 0; i < result->stacks.count; i++) {
        uint32_t node = catalog->stacks.items[result->stacks.items[i].stack];
        figures.of[catalog->addresses.items[catalog->nodes.items[node].address].ip - FIRST_IP] =
            result->stacks.items[i].figures;
    }
    return figures;
}

static inline struct stack_figures written_trace_read(const struct written_trace *trace,
                                                      const struct analysis_options *options)
{
    size_t size = (size_t)lseek(trace->fd, 0, SEEK_END);
    char *text = xcalloc(1, size);
    assert_int_equal(pread(trace->fd, text, size, 0), size);
    struct catalog catalog;
    struct result result;
    struct error error;
    catalog_init(&catalog);
    result_init(&result, &catalog);
    struct analysis *analysis = analysis_create(&catalog, options);
    struct reader *reader = analysis_reader(analysis);
    if (!reader_feed(reader, text, size, &error) || !reader_finish(reader, false, &error) ||
        !result_add(&result, analysis, "trace", &error))
        assert_string_equal(error.message, "");
    struct stack_figures figures = stack_figures_of(&result);
    analysis_destroy(analysis);
    result_deinit(&result);
    catalog_deinit(&catalog);
    free(text);
    return figures;
}
