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
    struct snapshots snapshots;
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
    tracing->snapshots = (struct snapshots){.journal = journal,
                                            .writer = tracing->profile,
                                            .scribe = tracing->scribe,
                                            .stem = trace_file_stem(tracing->setup.file->path)};
    tracing->next_snapshot = options->snapshot_interval;
    return profile_writer_sink(tracing->profile);
}

/* On the scribe's thread, this holds back all text while the events are read as usual. */
static void claim_file(void *context, const char *definitions, size_t size)
{
    (void)definitions, (void)size;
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

static void do_nothing(void *context, const char *definitions, size_t size)
{
    (void)context, (void)definitions, (void)size;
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
        claim_file(&tracing->setup, NULL, 0);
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

struct ending tracing_step(struct tracing *tracing)
{
    struct journal *journal = &tracing->journal;
    locator_forget_maps(&tracing->locator);
    struct ending ending = judge(tracing, journal_step(journal), (struct ending){0});
    memory_lines_poll(&tracing->memory_lines);
    uint64_t interval = tracing->setup.options->snapshot_interval, now = journal->clock.elapsed_ns;
    if (interval && now >= tracing->next_snapshot) {
        tracing->next_snapshot = (now / interval + 1) * interval;
        snapshots_write_pprof(&tracing->snapshots);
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
    free(tracing->snapshots.stem);
    free(tracing->snapshots.failure);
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
    if (tracing->journal.lost)
        remark(remarks, "the trace is incomplete: %s events were lost", units_count(tracing->journal.lost).text);
    if (tracing->snapshots.failure)
        remark(remarks, "%s", tracing->snapshots.failure);
    return !write_error && !is_cut && !is_limited && !tracing->journal.lost;
}

bool tracing_finish(struct tracing *tracing, struct ending ending)
{
    struct journal *journal = &tracing->journal;
    fd_writer_flush(&journal->out);
    scribe_begin_trailer(tracing->scribe);
    ending = judge(tracing, ending.reason == END_CUT ? ending.cause : NULL, ending);
    if (channel_warning(tracing->setup.channel))
        tracing_warn(tracing, WARNING_ALLOCATOR, channel_warning(tracing->setup.channel));
    journal_end(journal, ending.reason, ending.cause);

    /* A snapshot needs memory, and would show more than a trace that ended early holds. */
    struct progress progress = tracing_progress(tracing);
    if (tracing->raw)
        remark(tracing->setup.remarks, "%s allocations of %s in all", units_count(progress.totals.allocations).text,
               units_size(progress.totals.allocated_bytes).text);
    else if (!ending.cause && !scribe_error(tracing->scribe) && !journal->lost)
        snapshots_print_leaks(&tracing->snapshots, tracing->setup.remarks, tracing->setup.options->color);
    bool is_whole = explain(tracing, ending, scribe_finish(tracing->scribe));
    destroy(tracing);
    return is_whole;
}
