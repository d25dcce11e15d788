#include "attach/analysis/state.h"

#include "attach/base/clock.h"
#include "attach/base/units.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { LOOK_AHEAD = 8 };

struct boundary boundary_parse(const char *text)
{
    uint64_t nanoseconds;
    if (!text)
        return (struct boundary){0};
    if (units_parse_time(text, &nanoseconds))
        return (struct boundary){.text = text, .ms = (nanoseconds + MILLISECOND - 1) / MILLISECOND};
    return (struct boundary){.text = text, .mark = strncmp(text, "mark:", 5) == 0 ? text + 5 : text};
}

static bool has_chosen_thread(const struct analysis *analysis, const struct site *site)
{
    const struct text_list *threads = &analysis->options.threads;
    const char *name = catalog_string(analysis->trace->catalog, site->thread);
    for (size_t i = 0; name && i < threads->count; i++)
        if (strcmp(threads->items[i], name) == 0 || fnmatch(threads->items[i], name, 0) == 0)
            return true;
    return threads->count == 0;
}

static void add_site(void *context, const struct site *site)
{
    struct analysis *analysis = context;
    const struct trace_facts *facts = &analysis->trace->facts;
    analysis->has_ages = !facts->from_heaptrack || facts->kind == TRACE_RAW || analysis->options.keep_series;
    size_t pattern;
    bool is_selected = site->is_mapping == analysis->options.mappings && has_chosen_thread(analysis, site) &&
                       (analysis->options.matches.count == 0 ||
                        pattern_set_match(&analysis->matches, analysis->trace->catalog, site->stack, &pattern));
    analysis->has_filtered_sites |= !is_selected && !site->is_mapping;
    struct tally tally = {
        .is_selected = is_selected,
        .is_counted = is_selected && analysis->phase == IN_WINDOW,
    };
    ARRAY_PUSH(&analysis->tallies, tally);
}

/* The volume moves with every allocation that is counted, and the number of blocks with every free. */
static void note_events(struct analysis *analysis)
{
    if (analysis->has_unnoted_events || analysis->noted_volume != analysis->volume ||
        analysis->noted_blocks != analysis->blocks)
        accounting_note_events(&analysis->accounting);
    analysis->has_unnoted_events = false;
    analysis->noted_volume = analysis->volume;
    analysis->noted_blocks = analysis->blocks;
}

static void account_for_tick(struct analysis *analysis)
{
    note_events(analysis);
    accounting_end_tick(&analysis->accounting, whole_heap(analysis),
                        (struct heap_level){analysis->bucket_peak + analysis->filtered_peak,
                                            MAX(analysis->blocks_at_bucket_peak, analysis->blocks),
                                            MAX(analysis->small_peak, analysis->small_bytes)});
    analysis->small_peak = analysis->small_bytes;
    analysis->filtered_peak = analysis->filtered_live;
    analysis->blocks_at_bucket_peak = analysis->blocks;
}

static void end_tick(struct analysis *analysis)
{
    account_for_tick(analysis);
    size_t bucket = analysis->timeline.count - 1;
    for (size_t i = 0; i < analysis->touched.count; i++) {
        struct tally *tally = &analysis->tallies.items[analysis->touched.items[i]];
        if (i + LOOK_AHEAD < analysis->touched.count)
            __builtin_prefetch(floors_end(&analysis->tallies.items[analysis->touched.items[i + LOOK_AHEAD]].floors));
        if (tally->live || tally->floors.count)
            floors_observe(&tally->floors, bucket, tally->live);
        tally->last_active_bucket = (uint16_t)bucket;
        tally->is_touched = false;
    }
    analysis->touched.count = 0;

    struct moment *moment = &analysis->timeline.moments[bucket];
    moment->live = analysis->live;
    moment->resident = analysis->resident;
    moment->peak = MAX(moment->peak, analysis->bucket_peak);
    struct size_class all = {0};
    for (size_t i = 0; i < HISTOGRAM_CLASSES; i++) {
        all.allocations += analysis->histograms.sizes[i].allocations;
        all.bytes += analysis->histograms.sizes[i].bytes;
    }
    if (all.allocations && !analysis->in_timeline.allocations)
        analysis->window.first_allocation_ms = analysis->trace->ticks.items[analysis->open_tick];
    analysis->open_tick = trace_tick(analysis->trace);
    moment->allocations += all.allocations - analysis->in_timeline.allocations;
    moment->bytes += all.bytes - analysis->in_timeline.bytes;
    analysis->in_timeline = all;
    analysis->bucket_peak = MIN(analysis->live, analysis->peak);
}

static void advance_to(struct analysis *analysis, uint64_t ms)
{
    struct timeline *timeline = &analysis->timeline;
    end_tick(analysis);
    analysis->window.end_ms = ms;
    uint64_t elapsed = ms - analysis->window.start_ms;
    while (elapsed / timeline->bucket_ms >= TIME_BUCKETS) {
        timeline_coarsen(timeline);
        spans_coarsen(&analysis->spans, timeline->bucket_ms);
        for (size_t i = 0; i < analysis->tallies.count; i++) {
            struct tally *tally = &analysis->tallies.items[i];
            floors_coarsen(&tally->floors);
            tally->last_active_bucket /= 2;
            if (tally->extra)
                series_coarsen(&tally->extra->points, timeline->bucket_ms);
        }
    }
    timeline_extend(timeline, elapsed / timeline->bucket_ms + 1);
}

struct block_search {
    const struct analysis *analysis;
    extent_list blocks;
};

static void collect_block(void *context, uint32_t site, uint64_t address, uint64_t size)
{
    struct block_search *search = context;
    /* A pool's blocks lie inside real ones. */
    if (search->analysis->tallies.items[site].is_selected && address < POOL_ADDRESS_BIT)
        ARRAY_PUSH(&search->blocks, (struct extent){address, address + size});
}

void analysis_catch_up(struct analysis *analysis)
{
    if (analysis->phase != IN_WINDOW)
        return;
    end_tick(analysis);
    struct block_search search = {.analysis = analysis};
    if (!analysis->trace->facts.sample_interval)
        reader_visit_blocks(analysis->reader, collect_block, &search);
    analysis->pages = (struct page_density){0};
    page_density_measure(&analysis->pages, &search.blocks, analysis->trace->facts.page_size);
    free(search.blocks.items);
}

static void open_window(struct analysis *analysis, uint64_t ms)
{
    analysis->phase = IN_WINDOW;
    analysis->first_tick = analysis->open_tick = trace_tick(analysis->trace);
    note_events(analysis);
    accounting_open_window(&analysis->accounting, whole_heap(analysis));
    analysis->filtered_peak = analysis->filtered_live;
    for (size_t i = 0; i < analysis->tallies.count; i++) {
        struct tally *tally = &analysis->tallies.items[i];
        if (tally->is_selected) {
            tally->is_counted = true;
            tally->start_live = tally->peak_share = tally->live;
            floors_start(&tally->floors, tally->live);
        }
    }
    analysis->peak = analysis->bucket_peak = analysis->live;
    analysis->window.has_opened = true;
    analysis->window.start_ms = analysis->window.end_ms = analysis->window.peak_ms = ms;
    analysis->window.start_resident = analysis->window.end_resident = analysis->resident;
}

static void close_window(struct analysis *analysis, uint64_t ms)
{
    if (analysis->phase == IN_WINDOW) {
        advance_to(analysis, ms);
        analysis_catch_up(analysis);
    }
    analysis->phase = AFTER_WINDOW;
    for (size_t i = 0; i < analysis->tallies.count; i++)
        analysis->tallies.items[i].is_counted = false;
}

static void start_tick(void *context)
{
    struct analysis *analysis = context;
    const struct analysis_options *options = &analysis->options;
    uint64_t now = analysis->trace->facts.duration_ms;
    if (analysis->phase == BEFORE_WINDOW && !options->since.mark && now >= options->since.ms)
        open_window(analysis, options->since.ms);
    if (analysis->phase != AFTER_WINDOW && options->until.text && !options->until.mark && now >= options->until.ms)
        close_window(analysis, MAX(options->until.ms, analysis->window.start_ms));
    if (analysis->phase != IN_WINDOW)
        return;
    advance_to(analysis, now);
    if (options->observer.tick)
        options->observer.tick(options->observer.context, analysis->trace);
}

static bool is_at_mark(const struct boundary *boundary, const char *label)
{
    return boundary->mark && strcmp(boundary->mark, label) == 0;
}

static void pass_mark(void *context, const char *label)
{
    struct analysis *analysis = context;
    uint64_t now = analysis->trace->facts.duration_ms;
    if (analysis->phase == BEFORE_WINDOW && is_at_mark(&analysis->options.since, label))
        open_window(analysis, now);
    else if (analysis->phase == IN_WINDOW && is_at_mark(&analysis->options.until, label))
        close_window(analysis, now);
}

static void note_resident(void *context, uint64_t bytes)
{
    struct analysis *analysis = context;
    if (analysis->phase == AFTER_WINDOW)
        return;
    analysis->resident = (int64_t)bytes;
    if (analysis->phase == BEFORE_WINDOW)
        return;
    struct window *window = &analysis->window;
    bool is_at_start = trace_tick(analysis->trace) == analysis->first_tick && analysis->touched.count == 0;
    if (!window->start_resident || is_at_start)
        window->start_resident = analysis->resident;
    window->end_resident = analysis->resident;
    if (analysis->options.observer.resident)
        analysis->options.observer.resident(analysis->options.observer.context, analysis->trace, bytes);
}

static void note_reading(void *context, enum memory_reading reading, int64_t bytes)
{
    struct analysis *analysis = context;
    if (analysis->phase == AFTER_WINDOW)
        return;
    note_events(analysis);
    accounting_note_reading(&analysis->accounting, reading, bytes);
}

static void pass_raw_event(void *context, const struct raw_event *event)
{
    struct analysis *analysis = context;
    const struct analysis_options *options = &analysis->options;
    bool keeps_all = !options->mappings && !options->threads.count && !options->matches.count;
    if (event->site == NO_SITE ? keeps_all && analysis->phase == IN_WINDOW
                               : analysis->tallies.items[event->site].is_counted)
        options->observer.raw_event(options->observer.context, analysis->trace, event);
}

struct analysis *analysis_create(struct catalog *catalog, const struct analysis_options *options)
{
    struct analysis *analysis = xcalloc(1, sizeof *analysis);
    struct trace_sink sink = {
        .context = analysis,
        .add_site = add_site,
        .apply = analysis_apply_events,
        .change = analysis_apply_change,
        .settle = analysis_settle,
        .tick = start_tick,
        .mark = pass_mark,
        .resident = note_resident,
        .reading = note_reading,
        .raw_event = options->observer.raw_event ? pass_raw_event : NULL,
    };
    struct reader_options reading = {
        .infer_ages = options->since.text || options->min_age_ms || options->keep_series,
        .symbols = options->symbols,
        .sysroot_fd = options->sysroot_fd ? *options->sysroot_fd : -1,
    };
    analysis->options = *options;
    analysis->is_detailed = options->min_age_ms || options->keep_series || options->observer.change;
    analysis->timeline = (struct timeline){.bucket_ms = FIRST_BUCKET_MS, .count = 1};
    analysis->reader = reader_create(catalog, &reading, &sink);
    analysis->trace = reader_trace(analysis->reader);
    for (size_t i = 0; i < options->matches.count; i++)
        pattern_set_add(&analysis->matches, options->matches.items[i]);
    if (options->observer.begin)
        options->observer.begin(options->observer.context);
    start_tick(analysis);
    return analysis;
}

void analysis_destroy(struct analysis *analysis)
{
    for (size_t i = 0; i < analysis->tallies.count; i++) {
        struct tally *tally = &analysis->tallies.items[i];
        floors_deinit(&tally->floors);
        if (tally->extra) {
            free(tally->extra->points.items);
            free(tally->extra->young.items);
            tally_variance_destroy(tally->extra->variance);
            free(tally->extra);
        }
    }
    free(analysis->tallies.items);
    free(analysis->touched.items);
    spans_deinit(&analysis->spans);
    pattern_set_deinit(&analysis->matches);
    reader_destroy(analysis->reader);
    free(analysis);
}

struct reader *analysis_reader(struct analysis *analysis)
{
    return analysis->reader;
}
