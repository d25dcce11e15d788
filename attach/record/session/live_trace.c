#include "attach/record/session/live_trace.h"

#include "attach/base/remark.h"
#include "attach/base/text.h"
#include "attach/record/common/messages.h"
#include "attach/record/session/locator.h"
#include "attach/record/session/snapshots.h"
#include "track/drain/raw_writer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct live_trace {
    struct live_trace_setup setup;
    char *command_line, *note;
    struct locator locator;
    struct trace_output *output;
    struct profile_writer *profile; /* One of these two is NULL. */
    struct raw_writer *raw;
    struct snapshots *snapshots; /* Not of a raw trace. */
    const char *library_warning; /* The latest that was passed on. */
    uint64_t next_snapshot;
    struct drain drain;
};

static int open_proc_entry(void *trace, const char *name)
{
    return process_open_entry(((struct live_trace *)trace)->setup.process, name, O_RDONLY);
}

static void describe_memory(void *trace, bool is_edge)
{
    if (is_edge)
        memory_lines_write_edge(((struct live_trace *)trace)->setup.memory_lines);
}

static void note_memory(void *context, uint64_t anonymous)
{
    struct snapshots *snapshots = ((struct live_trace *)context)->snapshots;
    if (snapshots && anonymous)
        snapshots_note_reading(snapshots, READING_ANONYMOUS, anonymous);
    if (snapshots)
        snapshots_end_tick(snapshots);
}

static void locate_module(void *trace, struct module *module)
{
    locator_add(&((struct live_trace *)trace)->locator, module);
}

static const struct located_module *find_module(void *locator, uint64_t address)
{
    return locator_find(locator, address);
}

static struct sink *create_sink(struct live_trace *trace)
{
    const struct recording_options *options = trace->setup.options;
    struct drain *drain = &trace->drain;
    if (options->kind == TRACE_RAW) {
        char *executable = process_executable_path(trace->setup.process);
        trace->raw = xcalloc(1, sizeof *trace->raw);
        raw_writer_init(trace->raw, &drain->out, &drain->clock, executable);
        free(executable);
        return &trace->raw->sink;
    }
    trace->locator.symbols = trace->setup.symbols;
    trace->profile = profile_writer_create(&drain->out, trace->output,
                                           (struct profile_settings){options->kind == TRACE_SUMMARY,
                                                                     options->settings.sample_interval, find_module,
                                                                     &trace->locator});
    trace->snapshots = snapshots_create(trace->profile, trace->setup.file->path);
    trace->next_snapshot = options->snapshot_interval;
    return profile_writer_sink(trace->profile);
}

/* On the output thread, this holds back all text while the events are read as usual. */
static void claim_file(void *context)
{
    const struct live_trace_setup *setup = context;
    while (*setup->start_decision == START_PENDING)
        futex_wait(setup->start_decision, START_PENDING, NS_PER_SECOND);
    if (*setup->start_decision == START_APPROVED) {
        trace_file_claim(setup->file);
        return;
    }
    int nothing = open("/dev/null", O_WRONLY | O_CLOEXEC);
    dup3(nothing, setup->file->fd, O_CLOEXEC);
    close(nothing);
}

static void do_nothing(void *context)
{
    (void)context;
}

struct live_trace *live_trace_begin(const struct live_trace_setup *setup)
{
    struct live_trace *trace = xcalloc(1, sizeof *trace);
    struct drain *drain = &trace->drain;
    trace->setup = *setup;
    trace->command_line = process_command_line(setup->process);
    trace->locator.process = setup->process;
    trace->output =
        trace_output_create(setup->file, (struct trace_output_limits){setup->options->max_size, setup->queue_size});
    if (*setup->start_decision == START_PENDING)
        trace_output_then(trace->output, claim_file, &trace->setup);
    else
        claim_file(&trace->setup);
    fd_writer_init(&drain->out, trace_output_deliver, trace->output);
    drain->clock = setup->clock;
    drain_begin(drain, &(struct drain_subject){.kind = setup->options->kind,
                                               .pid = (uint64_t)setup->process->pid,
                                               .name = setup->process->name,
                                               .command_line = trace->command_line,
                                               .attached = setup->attached,
                                               .sample_interval = setup->options->settings.sample_interval,
                                               .open_proc_entry = open_proc_entry,
                                               .locate_module = locate_module,
                                               .describe_memory = describe_memory,
                                               .note_memory = note_memory,
                                               .context = trace});
    if (setup->options->settings.mappings)
        trace_write_tag(&drain->out, TAG_HAS_MAPPINGS);
    for (size_t i = 0; i < setup->earlier_mark_count; i++)
        trace_write_text(&drain->out, TAG_MARK, setup->earlier_marks[i]);
    struct sink *sink = create_sink(trace);
    memory_lines_begin(setup->memory_lines, drain, trace->snapshots);
    if (!drain_connect(drain, setup->channel, sink))
        out_of_memory();
    /* The header goes alone, since the lines that name addresses are put ahead of the text that uses them. */
    fd_writer_flush(&drain->out);
    /* A task makes the output flush, so the file is a trace from now on. */
    trace_output_then(trace->output, do_nothing, NULL);
    drain_step(drain);
    memory_lines_write_edge(trace->setup.memory_lines);
    return trace;
}

static struct ending judge(const struct live_trace *trace, const char *failure, struct ending otherwise)
{
    if (failure)
        return (struct ending){END_CUT, failure};
    if (trace_output_error(trace->output))
        return (struct ending){END_CUT, NULL};
    /* The lines that report lost events may have been dropped at the limit, so the end has to say that it is cut. */
    const char *limit = trace_output_limit_reached(trace->output);
    return limit ? (struct ending){trace->drain.lost ? END_CUT : END_LIMIT, limit} : otherwise;
}

static struct trace_facts facts_so_far(const struct live_trace *trace, enum end_reason reason)
{
    const struct drain *drain = &trace->drain;
    return (struct trace_facts){.kind = drain->subject.kind,
                                .attached = drain->subject.attached,
                                .has_mappings = trace->setup.options->settings.mappings,
                                .pid = drain->subject.pid,
                                .start_unix_ms = drain->start_unix_ms,
                                .duration_ms = drain->clock.elapsed_ns / NS_PER_MS,
                                .sample_interval = drain->subject.sample_interval,
                                /* The drain counts the losses of a tick only at its end. */
                                .lost_events = reason == END_STILL_RECORDING ? trace->setup.channel->lost : drain->lost,
                                .end_reason = reason};
}

static void pass_on_library_warning(struct live_trace *trace)
{
    const char *warning = channel_warning(trace->setup.channel);
    if (warning && warning != trace->library_warning) {
        trace->library_warning = warning;
        live_trace_warn(trace, WARNING_ALLOCATOR, warning);
    }
}

struct ending live_trace_step(struct live_trace *trace)
{
    struct drain *drain = &trace->drain;
    locator_forget_maps(&trace->locator);
    struct ending ending = judge(trace, drain_step(drain), (struct ending){0});
    memory_lines_poll(trace->setup.memory_lines);
    if (!trace->library_warning)
        pass_on_library_warning(trace);
    uint64_t interval = trace->setup.options->snapshot_interval, now = drain->clock.elapsed_ns;
    if (interval && now >= trace->next_snapshot) {
        trace->next_snapshot = (now / interval + 1) * interval;
        struct trace_facts facts = facts_so_far(trace, END_STILL_RECORDING);
        snapshots_write_pprof(trace->snapshots, &facts);
    }
    if (trace->profile)
        profile_writer_trim(trace->profile, now / NS_PER_MS, !drain->events_in_step);
    if (ending.reason == END_STILL_RECORDING)
        drain_rest(drain);
    return ending;
}

void live_trace_mark(struct live_trace *trace, const char *label, trace_output_task *then, void *context)
{
    drain_mark(&trace->drain, label);
    trace_output_then(trace->output, then, context);
}

void live_trace_warn(struct live_trace *trace, enum warning_topic topic, const char *text)
{
    message_warning(trace->setup.remarks, topic, text);
    /* Readers keep only the latest. */
    if (topic == WARNING_NOTE) {
        note_append(&trace->note, text);
        text = trace->note;
    }
    drain_warn(&trace->drain, topic, text);
    if (trace->snapshots)
        snapshots_note_warning(trace->snapshots, topic, text);
}

struct trace_progress live_trace_progress(const struct live_trace *trace)
{
    struct trace_progress progress = {.elapsed = trace->drain.clock.elapsed_ns,
                                      .file_size = trace_output_file_size(trace->output),
                                      .lost = trace->drain.lost};
    if (trace->profile)
        progress.totals = profile_writer_totals(trace->profile);
    else
        progress.totals = (struct heap_totals){.allocations = trace->raw->allocations,
                                               .allocated_bytes = trace->raw->allocated_bytes};
    return progress;
}

struct ending live_trace_stop(struct live_trace *trace, struct ending ending)
{
    return judge(trace, drain_stop(&trace->drain), ending);
}

static void destroy(struct live_trace *trace)
{
    drain_deinit(&trace->drain);
    trace_output_destroy(trace->output);
    if (trace->profile)
        profile_writer_destroy(trace->profile);
    locator_deinit(&trace->locator);
    free(trace->raw);
    free(trace->command_line);
    free(trace->note);
    free(trace);
}

static bool explain(const struct live_trace *trace, struct ending ending, int write_error)
{
    FILE *remarks = trace->setup.remarks;
    bool is_cut = ending.reason == END_CUT, is_limited = ending.reason == END_LIMIT;
    if (write_error)
        message_cannot_write(remarks, trace->setup.file->path, write_error);
    else if (is_cut || is_limited)
        message_ended_early(remarks, ending);
    return !write_error && !is_cut && !is_limited && !trace->drain.lost;
}

static void print_summary(struct live_trace *trace, struct ending ending)
{
    FILE *remarks = trace->setup.remarks;
    struct trace_facts facts = facts_so_far(trace, ending.reason);
    /* A snapshot needs memory, and would show more than a trace that ended early holds. */
    if (trace->snapshots && !ending.cause && !trace_output_error(trace->output)) {
        snapshots_print_summary(trace->snapshots, &facts, remarks, trace->setup.options->color);
        return;
    }
    if (trace->snapshots)
        snapshots_print_other_growth(trace->snapshots, &facts, remarks, trace->setup.options->color);
    else
        message_raw_totals(remarks, live_trace_progress(trace).totals);
    if (facts.lost_events)
        message_lost_events(remarks, facts.lost_events);
}

static void note_fate_of_pieces(struct live_trace *trace)
{
    const struct slabs *slabs = &trace->drain.merge.slabs;
    char *text = slabs->freed_pieces ? message_pieces_went_with_slabs(slabs->freed_pieces) : NULL;
    if (text)
        live_trace_warn(trace, WARNING_NOTE, text);
    free(text);
    if (slabs->has_overflowed)
        live_trace_warn(trace, WARNING_NOTE, MESSAGE_TOO_MANY_PIECES);
}

bool live_trace_finish(struct live_trace *trace, struct ending ending)
{
    struct drain *drain = &trace->drain;
    fd_writer_flush(&drain->out);
    trace_output_begin_trailer(trace->output);
    ending = judge(trace, ending.reason == END_CUT ? ending.cause : NULL, ending);
    pass_on_library_warning(trace);
    note_fate_of_pieces(trace);
    drain_end(drain, ending.reason, ending.cause);

    int write_error = trace_output_finish(trace->output);
    print_summary(trace, ending);
    char *failure = trace->snapshots ? snapshots_destroy(trace->snapshots) : NULL;
    if (failure)
        remark(trace->setup.remarks, "%s", failure);
    free(failure);
    bool is_whole = explain(trace, ending, write_error);
    destroy(trace);
    return is_whole;
}
