#include "attach/record/session/snapshots.h"

#include "attach/base/thread.h"
#include "attach/output/export.h"
#include "attach/output/file.h"
#include "attach/output/terminal.h"
#include "attach/output/text.h"
#include "attach/record/session/snapshot_result.h"

#include <stdlib.h>

enum { TOP_LEAKS = 3, FRAMES_SHOWN = 3 };

struct snapshots {
    struct profile_writer *writer;
    char *warnings[WARNING_TOPIC_COUNT];
    struct accounting accounting;
    struct heap_totals noted_totals; /* When the accounting was last told of events. */

    pthread_t thread;
    bool has_thread;
    atomic_bool is_busy;

    /* These belong to the thread while it is busy. */
    struct recording_snapshot snapshot;
    struct snapshot_names names;
    char *stem;
    unsigned file_count;
    char *failure;
    FILE *stream;
    bool color;
};

struct snapshots *snapshots_create(struct profile_writer *writer, const char *trace_path)
{
    struct snapshots *snapshots = xcalloc(1, sizeof *snapshots);
    snapshots->writer = writer;
    snapshots->stem = trace_file_stem(trace_path);
    snapshot_names_init(&snapshots->names);
    accounting_open_window(&snapshots->accounting, (struct heap_level){0});
    return snapshots;
}

static void wait_for_thread(struct snapshots *snapshots)
{
    if (snapshots->has_thread)
        pthread_join(snapshots->thread, NULL);
    snapshots->has_thread = false;
}

char *snapshots_destroy(struct snapshots *snapshots)
{
    wait_for_thread(snapshots);
    char *failure = snapshots->failure;
    for (size_t i = 0; i < WARNING_TOPIC_COUNT; i++) {
        free(snapshots->warnings[i]);
        free(snapshots->snapshot.warnings[i]);
    }
    heap_snapshot_deinit(&snapshots->snapshot.heap);
    snapshot_names_deinit(&snapshots->names);
    free(snapshots->stem);
    free(snapshots);
    return failure;
}

static void replace_text(char **place, const char *text)
{
    free(*place);
    *place = text ? xstrdup(text) : NULL;
}

void snapshots_note_warning(struct snapshots *snapshots, enum warning_topic topic, const char *text)
{
    replace_text(&snapshots->warnings[topic], text);
}

static void note_events(struct snapshots *snapshots)
{
    struct heap_totals totals = profile_writer_totals(snapshots->writer);
    if (totals.allocations != snapshots->noted_totals.allocations ||
        totals.live_blocks != snapshots->noted_totals.live_blocks)
        accounting_note_events(&snapshots->accounting);
    snapshots->noted_totals = totals;
}

void snapshots_note_reading(struct snapshots *snapshots, enum memory_reading reading, uint64_t bytes)
{
    note_events(snapshots);
    accounting_note_reading(&snapshots->accounting, reading, (int64_t)bytes);
}

static void account_for_tick(struct accounting *accounting, struct heap_totals now, struct tick_peak peak)
{
    uint64_t most_blocks = peak.heap.blocks > now.live_blocks ? peak.heap.blocks : now.live_blocks;
    accounting_end_tick(
        accounting, (struct heap_level){(int64_t)now.live_bytes, (int64_t)now.live_blocks, (int64_t)now.small_bytes},
        (struct heap_level){(int64_t)peak.heap.bytes, (int64_t)most_blocks, (int64_t)peak.small_bytes});
}

void snapshots_end_tick(struct snapshots *snapshots)
{
    note_events(snapshots);
    account_for_tick(&snapshots->accounting, snapshots->noted_totals,
                     profile_writer_tick_peaks(snapshots->writer).previous);
}

static struct memory_account account_so_far(struct snapshots *snapshots)
{
    note_events(snapshots);
    struct accounting so_far = snapshots->accounting;
    account_for_tick(&so_far, snapshots->noted_totals, profile_writer_tick_peaks(snapshots->writer).present);
    return accounting_result(&so_far, 0);
}

/* Copies the recording's state, and starts a thread on it. */
static void start_report(struct snapshots *snapshots, const struct trace_facts *facts, void *(*report)(void *))
{
    struct recording_snapshot *snapshot = &snapshots->snapshot;
    wait_for_thread(snapshots);
    profile_writer_snapshot(snapshots->writer, &snapshot->heap);
    snapshot->facts = *facts;
    for (size_t i = 0; i < WARNING_TOPIC_COUNT; i++)
        replace_text(&snapshot->warnings[i], snapshots->warnings[i]);
    snapshot->memory = account_so_far(snapshots);

    snapshots->is_busy = true;
    int failure = thread_start(&snapshots->thread, THREAD_STACK_FOR_NAMES, report, snapshots);
    snapshots->has_thread = !failure;
    if (failure) {
        snapshots->is_busy = false;
        if (!snapshots->failure)
            snapshots->failure = xasprintf("cannot start a thread to report on the heap: %s", strerror(failure));
    }
}

static bool write_pprof_file(struct snapshots *snapshots, const char *path, struct error *error)
{
    struct output_file *file = output_file_create(path, COMPRESSION_GZIP, error);
    if (!file)
        return false;
    struct result result;
    snapshot_result_init(&result, &snapshots->snapshot, &snapshots->names, false);
    pprof_format.finish(NULL, &(struct view){.out = output_file_stream(file), .metric = METRIC_LEAKED}, &result, error);
    result_deinit(&result);
    return output_file_commit(file, error);
}

static void *write_pprof(void *context)
{
    struct snapshots *snapshots = context;
    thread_lower_priority();
    struct error error;
    char *path = xasprintf("%s.%06u.pb.gz", snapshots->stem, ++snapshots->file_count);
    if (!write_pprof_file(snapshots, path, &error) && !snapshots->failure)
        snapshots->failure = xstrdup(error.message);
    free(path);
    snapshots->is_busy = false;
    return NULL;
}

void snapshots_write_pprof(struct snapshots *snapshots, const struct trace_facts *facts)
{
    if (!snapshots->is_busy)
        start_report(snapshots, facts, write_pprof);
}

static void print_new_caveats(const struct view *view, const struct result *result, char *const *warnings)
{
    caveat_list caveats = {0};
    caveats_collect(&caveats, result, false);
    for (size_t number = 0; number < caveats.count; number++) {
        struct caveat *caveat = &caveats.items[number];
        bool is_new = true;
        for (size_t i = 0; i < WARNING_TOPIC_COUNT; i++)
            is_new &= !warnings[i] || !strstr(caveat->text, warnings[i]);
        terminal_print_caveats(view, &(caveat_list){.items = caveat, .count = is_new});
    }
    caveats_deinit(&caveats);
}

static void *print_summary(void *context)
{
    struct snapshots *snapshots = context;
    struct naming naming = {.catalog = &snapshots->names.catalog, .fold = true};
    struct view view = {.out = snapshots->stream,
                        .naming = &naming,
                        .metric = METRIC_LEAKED,
                        .top = TOP_LEAKS,
                        .frames = FRAMES_SHOWN,
                        .color = snapshots->color};
    struct result result;
    snapshot_result_init(&result, &snapshots->snapshot, &snapshots->names, true);
    print_new_caveats(&view, &result, snapshots->snapshot.warnings);
    text_write_summary(&view, &result);
    result_deinit(&result);
    naming_deinit(&naming);
    snapshots->is_busy = false;
    return NULL;
}

void snapshots_print_summary(struct snapshots *snapshots, const struct trace_facts *facts, FILE *stream, bool color)
{
    snapshots->stream = stream;
    snapshots->color = color;
    start_report(snapshots, facts, print_summary);
    wait_for_thread(snapshots);
}

void snapshots_print_other_growth(struct snapshots *snapshots, const struct trace_facts *facts, FILE *stream,
                                  bool color)
{
    struct result result;
    wait_for_thread(snapshots);
    snapshot_result_init(&result, &(struct recording_snapshot){.facts = *facts, .memory = account_so_far(snapshots)},
                         &snapshots->names, true);
    struct sample_variance of_live = profile_writer_tick_peaks(snapshots->writer).present.heap.variance;
    figures_set_variances(&result.totals, facts->sample_interval, (struct figure_variances){.growth = of_live});
    caveat_list caveats = {0};
    caveats_collect(&caveats, &result, false);
    for (size_t i = 0; i < caveats.count; i++)
        if (caveats.items[i].kind == CAVEAT_OTHER_GROWTH)
            terminal_print_caveats(&(struct view){.out = stream, .color = color},
                                   &(caveat_list){.items = &caveats.items[i], .count = 1});
    caveats_deinit(&caveats);
    result_deinit(&result);
}
