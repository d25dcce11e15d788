#include "attach/record/tracing.h"

#include "attach/base/remark.h"
#include "attach/base/units.h"
#include "attach/record/locator.h"
#include "attach/record/session/memory_lines.h"
#include "attach/record/snapshots.h"
#include "track/raw_writer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct tracing {
    struct tracing_setup setup;
    char *command_line;
    struct locator locator;
    struct scribe *scribe;
    struct profile_writer *profile; /* One of these two is NULL. */
    struct raw_writer *raw;
    struct snapshots *snapshots; /* Not of a raw trace. */
    const char *library_warning; /* The latest that was passed on. */
    struct memory_lines memory_lines;
    uint64_t next_snapshot;
    struct journal journal;
};

static int open_proc_entry(void *tracing, const char *name)
{
    return process_open_entry(((struct tracing *)tracing)->setup.process, name, O_RDONLY);
}

static void describe_memory(void *tracing, bool is_edge)
{
    if (is_edge)
        memory_lines_write_edge(&((struct tracing *)tracing)->memory_lines);
}

static void note_memory(void *context, uint64_t anonymous)
{
    struct snapshots *snapshots = ((struct tracing *)context)->snapshots;
    if (snapshots && anonymous)
        snapshots_note_reading(snapshots, READING_ANONYMOUS, anonymous);
    if (snapshots)
        snapshots_end_tick(snapshots);
}

static void locate_module(void *tracing, struct module *module)
{
    locator_add(&((struct tracing *)tracing)->locator, module);
}

static const struct located_module *find_module(void *locator, uint64_t address)
{
    return locator_find(locator, address);
}

static struct sink *create_sink(struct tracing *tracing)
{
    const struct recording_options *options = tracing->setup.options;
    struct journal *journal = &tracing->journal;
    if (options->kind == TRACE_RAW) {
        char *executable = process_executable_path(tracing->setup.process);
        tracing->raw = xcalloc(1, sizeof *tracing->raw);
        raw_writer_init(tracing->raw, &journal->out, &journal->clock, executable);
        free(executable);
        return &tracing->raw->sink;
    }
    tracing->locator.symbols = tracing->setup.symbols;
    tracing->profile = profile_writer_create(&journal->out, tracing->scribe,
                                             (struct profile_settings){options->kind == TRACE_SUMMARY,
                                                                       options->settings.sample_interval, find_module,
                                                                       &tracing->locator});
    tracing->snapshots = tracing->memory_lines.snapshots =
        snapshots_create(tracing->profile, tracing->setup.file->path);
    tracing->next_snapshot = options->snapshot_interval;
    return profile_writer_sink(tracing->profile);
}

/* On the scribe's thread, this holds back all text while the events are read as usual. */
static void claim_file(void *context)
{
    const struct tracing_setup *setup = context;
    while (*setup->verdict == VERDICT_PENDING)
        futex_wait(setup->verdict, VERDICT_PENDING, NS_PER_SECOND);
    if (*setup->verdict == VERDICT_GO_ON) {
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

struct tracing *tracing_begin(const struct tracing_setup *setup)
{
    struct tracing *tracing = xcalloc(1, sizeof *tracing);
    struct journal *journal = &tracing->journal;
    tracing->setup = *setup;
    tracing->command_line = process_command_line(setup->process);
    tracing->locator.process = setup->process;
    tracing->scribe = scribe_create(setup->file, (struct scribe_limits){setup->options->max_size, setup->queue_size});
    if (*setup->verdict == VERDICT_PENDING)
        scribe_then(tracing->scribe, claim_file, &tracing->setup);
    else
        claim_file(&tracing->setup);
    fd_writer_init(&journal->out, scribe_deliver, tracing->scribe);
    journal->clock = setup->clock;
    journal_begin(journal, &(struct journal_subject){.kind = setup->options->kind,
                                                     .pid = (uint64_t)setup->process->pid,
                                                     .name = setup->process->name,
                                                     .command_line = tracing->command_line,
                                                     .attached = setup->attached,
                                                     .sample_interval = setup->options->settings.sample_interval,
                                                     .open_proc_entry = open_proc_entry,
                                                     .locate_module = locate_module,
                                                     .describe_memory = describe_memory,
                                                     .note_memory = note_memory,
                                                     .context = tracing});
    if (setup->options->settings.mappings)
        trace_write_tag(&journal->out, TAG_HAS_MAPPINGS);
    memory_lines_init(&tracing->memory_lines, journal, setup->process,
                      setup->options->settings.children ? setup->large_children : NULL);
    for (size_t i = 0; i < setup->earlier_mark_count; i++)
        trace_write_text(&journal->out, TAG_MARK, setup->earlier_marks[i]);
    if (!journal_connect(journal, setup->channel, create_sink(tracing)))
        out_of_memory();
    /* The header goes alone, since the lines that name addresses are put ahead of the text that uses them. */
    fd_writer_flush(&journal->out);
    /* A task makes the scribe flush, so the file is a trace from now on. */
    scribe_then(tracing->scribe, do_nothing, NULL);
    journal_step(journal);
    memory_lines_write_edge(&tracing->memory_lines);
    return tracing;
}

static struct ending judge(const struct tracing *tracing, const char *failure, struct ending otherwise)
{
    if (failure)
        return (struct ending){END_CUT, failure};
    if (scribe_error(tracing->scribe))
        return (struct ending){END_CUT, NULL};
    /* The lines that tell of lost events may lie past the limit. */
    const char *limit = scribe_limit_reached(tracing->scribe);
    return limit ? (struct ending){tracing->journal.lost ? END_CUT : END_LIMIT, limit} : otherwise;
}

static struct trace_facts facts_so_far(const struct tracing *tracing, enum end_reason reason)
{
    const struct journal *journal = &tracing->journal;
    return (struct trace_facts){.kind = journal->subject.kind,
                                .attached = journal->subject.attached,
                                .has_mappings = tracing->setup.options->settings.mappings,
                                .pid = journal->subject.pid,
                                .start_unix_ms = journal->start_unix_ms,
                                .duration_ms = journal->clock.elapsed_ns / NS_PER_MS,
                                .sample_interval = journal->subject.sample_interval,
                                /* The journal counts the losses of a tick only at its end. */
                                .lost_events =
                                    reason == END_STILL_RECORDING ? tracing->setup.channel->lost : journal->lost,
                                .end_reason = reason};
}

static void pass_on_library_warning(struct tracing *tracing)
{
    const char *warning = channel_warning(tracing->setup.channel);
    if (warning && warning != tracing->library_warning) {
        tracing->library_warning = warning;
        tracing_warn(tracing, WARNING_ALLOCATOR, warning);
    }
}

struct ending tracing_step(struct tracing *tracing)
{
    struct journal *journal = &tracing->journal;
    locator_forget_maps(&tracing->locator);
    struct ending ending = judge(tracing, journal_step(journal), (struct ending){0});
    memory_lines_poll(&tracing->memory_lines);
    if (!tracing->library_warning)
        pass_on_library_warning(tracing);
    uint64_t interval = tracing->setup.options->snapshot_interval, now = journal->clock.elapsed_ns;
    if (interval && now >= tracing->next_snapshot) {
        tracing->next_snapshot = (now / interval + 1) * interval;
        struct trace_facts facts = facts_so_far(tracing, END_STILL_RECORDING);
        snapshots_write_pprof(tracing->snapshots, &facts);
    }
    if (tracing->profile)
        profile_writer_trim(tracing->profile, now / NS_PER_MS);
    if (ending.reason == END_STILL_RECORDING)
        journal_rest(journal);
    return ending;
}

void tracing_mark(struct tracing *tracing, const char *label, scribe_task *then, void *context)
{
    journal_mark(&tracing->journal, label);
    scribe_then(tracing->scribe, then, context);
}

void tracing_warn(struct tracing *tracing, enum warning_topic topic, const char *text)
{
    journal_warn(&tracing->journal, topic, text);
    if (tracing->snapshots)
        snapshots_note_warning(tracing->snapshots, topic, text);
    remark(tracing->setup.remarks, "warning: %s", text);
}

struct progress tracing_progress(const struct tracing *tracing)
{
    struct progress progress = {.elapsed = tracing->journal.clock.elapsed_ns,
                                .file_size = scribe_file_size(tracing->scribe),
                                .lost = tracing->journal.lost};
    if (tracing->profile)
        progress.totals = profile_writer_totals(tracing->profile);
    else
        progress.totals = (struct heap_totals){.allocations = tracing->raw->allocations,
                                               .allocated_bytes = tracing->raw->allocated_bytes};
    return progress;
}

struct ending tracing_stop(struct tracing *tracing, struct ending ending)
{
    return judge(tracing, journal_stop(&tracing->journal), ending);
}

static void destroy(struct tracing *tracing)
{
    memory_lines_deinit(&tracing->memory_lines);
    journal_deinit(&tracing->journal);
    scribe_destroy(tracing->scribe);
    if (tracing->profile)
        profile_writer_destroy(tracing->profile);
    locator_deinit(&tracing->locator);
    free(tracing->raw);
    free(tracing->command_line);
    free(tracing);
}

static bool explain(const struct tracing *tracing, struct ending ending, int write_error)
{
    FILE *remarks = tracing->setup.remarks;
    bool is_cut = ending.reason == END_CUT, is_limited = ending.reason == END_LIMIT;
    if (write_error)
        remark(remarks, "the trace is incomplete: cannot write %s: %s", tracing->setup.file->path,
               strerror(write_error));
    else if (is_cut || is_limited)
        remark(remarks, "%s: %s", is_cut ? "the trace is incomplete" : "recording stopped early", ending.cause);
    return !write_error && !is_cut && !is_limited && !tracing->journal.lost;
}

static void print_summary(struct tracing *tracing, struct ending ending)
{
    FILE *remarks = tracing->setup.remarks;
    struct trace_facts facts = facts_so_far(tracing, ending.reason);
    /* A snapshot needs memory, and would show more than a trace that ended early holds. */
    if (tracing->snapshots && !ending.cause && !scribe_error(tracing->scribe)) {
        snapshots_print_summary(tracing->snapshots, &facts, remarks, tracing->setup.options->color);
        return;
    }
    if (tracing->raw)
        remark(remarks, "%s allocations of %s in all", units_count(tracing->raw->allocations).text,
               units_size(tracing->raw->allocated_bytes).text);
    if (facts.lost_events)
        remark(remarks, "the trace is incomplete: %s events were lost", units_count(facts.lost_events).text);
}

bool tracing_finish(struct tracing *tracing, struct ending ending)
{
    struct journal *journal = &tracing->journal;
    fd_writer_flush(&journal->out);
    scribe_begin_trailer(tracing->scribe);
    ending = judge(tracing, ending.reason == END_CUT ? ending.cause : NULL, ending);
    pass_on_library_warning(tracing);
    journal_end(journal, ending.reason, ending.cause);

    int write_error = scribe_finish(tracing->scribe);
    print_summary(tracing, ending);
    char *failure = tracing->snapshots ? snapshots_destroy(tracing->snapshots) : NULL;
    if (failure)
        remark(tracing->setup.remarks, "%s", failure);
    free(failure);
    bool is_whole = explain(tracing, ending, write_error);
    destroy(tracing);
    return is_whole;
}
