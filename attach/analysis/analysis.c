#include "attach/analysis/state.h"

#include "attach/base/clock.h"
#include "attach/base/units.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct boundary boundary_parse(const char *text)
{
    uint64_t nanoseconds;
    if (!text)
        return (struct boundary){0};
    if (units_parse_time(text, &nanoseconds))
        return (struct boundary){.text = text, .ms = (nanoseconds + MILLISECOND - 1) / MILLISECOND};
    return (struct boundary){.text = text, .mark = strncmp(text, "mark:", 5) == 0 ? text + 5 : text};
}

static struct tally_extra *extra_of(struct tally *tally)
{
    if (!tally->extra)
        tally->extra = xcalloc(1, sizeof *tally->extra);
    return tally->extra;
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
    size_t pattern;
    bool is_selected = site->is_mapping == analysis->options.mappings && has_chosen_thread(analysis, site) &&
                       (analysis->options.matches.count == 0 ||
                        pattern_set_match(&analysis->matches, analysis->trace->catalog, site->stack, &pattern));
    struct tally tally = {
        .is_selected = is_selected,
        .is_counted = is_selected && analysis->phase == IN_WINDOW,
    };
    ARRAY_PUSH(&analysis->tallies, tally);
}

/* Time */

static void end_tick(struct analysis *analysis)
{
    size_t bucket = analysis->timeline.count - 1;
    for (size_t i = 0; i < analysis->touched.count; i++) {
        struct tally *tally = &analysis->tallies.items[analysis->touched.items[i]];
        floors_observe(&tally->floors, bucket, tally->live);
        tally->last_active_bucket = (uint16_t)bucket;
        tally->is_touched = false;
    }
    analysis->touched.count = 0;

    struct moment *moment = &analysis->timeline.moments[bucket];
    moment->live = analysis->live;
    moment->resident = analysis->resident;
    moment->peak = MAX(moment->peak, analysis->bucket_peak);
    moment->allocations += analysis->allocations - analysis->timeline_allocations;
    moment->bytes += analysis->bytes - analysis->timeline_bytes;
    analysis->timeline_allocations = analysis->allocations;
    analysis->timeline_bytes = analysis->bytes;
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
    analysis->first_tick = trace_tick(analysis->trace);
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
    bool is_at_start = trace_tick(analysis->trace) == analysis->first_tick && analysis->allocations == 0;
    if (!window->start_resident || is_at_start)
        window->start_resident = analysis->resident;
    window->end_resident = analysis->resident;
    if (analysis->options.observer.resident)
        analysis->options.observer.resident(analysis->options.observer.context, analysis->trace, bytes);
}

/* Events */

static void count_young(struct analysis *analysis, series *young, const struct change *change)
{
    uint64_t now = analysis->trace->facts.duration_ms, min_age = analysis->options.min_age_ms;
    uint64_t birth = analysis->trace->ticks.items[change->birth];
    if (now - birth >= min_age)
        return;
    if (young->count == young->capacity && young->count > 0) {
        size_t kept = 0;
        for (size_t i = 0; i < young->count; i++) {
            const struct point *point = &young->items[i];
            if (now - point->ms < min_age && (point->leaked_allocations || point->leaked_bytes))
                young->items[kept++] = *point;
        }
        young->count = kept;
        /* Room for as many again, so that this sweep stays rare. */
        young->capacity = kept * 2 + 2;
        young->items = xreallocarray(young->items, young->capacity, sizeof *young->items);
    }
    struct point *point = series_at(young, birth);
    point->leaked_allocations += change->allocations - change->frees;
    point->leaked_bytes += change->bytes - change->freed;
}

static void count_in_series(struct analysis *analysis, series *points, const struct change *change)
{
    uint64_t bucket_ms = analysis->timeline.bucket_ms;
    struct point *point = series_at(points, (analysis->timeline.count - 1) * bucket_ms);
    point->allocations += change->allocations;
    point->bytes += change->bytes;
    point->live_change += change->bytes - change->freed;
    if (change->birth < analysis->first_tick)
        return;
    point->temporary += change->temporary;
    if (change->birth != trace_tick(analysis->trace)) {
        uint64_t birth = analysis->trace->ticks.items[change->birth] - analysis->window.start_ms;
        point = series_at(points, birth - birth % bucket_ms);
    }
    point->leaked_allocations += change->allocations - change->frees;
    point->leaked_bytes += change->bytes - change->freed;
}

/* The rare parts of count(), which take the change by value so that the usual path keeps it in registers. */
static __attribute__((noinline)) void count_details(struct analysis *analysis, struct change change)
{
    struct tally *tally = &analysis->tallies.items[change.site];
    const struct analysis_options *options = &analysis->options;
    if (change.missed || change.other_thread) {
        extra_of(tally)->missed += change.missed;
        tally->extra->other_thread += change.other_thread;
    }
    if (options->keep_series)
        count_in_series(analysis, &extra_of(tally)->points, &change);
    if (change.birth < analysis->first_tick)
        return;
    if (options->min_age_ms)
        count_young(analysis, &extra_of(tally)->young, &change);
    if (options->observer.change)
        options->observer.change(options->observer.context, analysis->trace, &change);
}

static __attribute__((noinline)) bool count_outside(struct analysis *analysis, struct tally *tally, int64_t growth,
                                                    int64_t missed)
{
    if (missed && tally->is_selected)
        extra_of(tally)->missed += missed;
    if (analysis->phase == AFTER_WINDOW)
        return true;
    tally->live += growth;
    if (tally->is_selected)
        analysis->live += growth;
    return (uint64_t)tally->live <= TRACE_MAX_BYTES && analysis->live <= TRACE_MAX_BYTES;
}

static inline __attribute__((always_inline)) bool count(struct analysis *analysis, struct change change, int64_t size)
{
    struct tally *tally = &analysis->tallies.items[change.site];
    int64_t growth = change.bytes - change.freed;
    if (!tally->is_counted)
        return count_outside(analysis, tally, growth, change.missed);
    if (!tally->is_touched) {
        tally->is_touched = true;
        ARRAY_PUSH(&analysis->touched, change.site);
    }
    if (tally->peak_seen != analysis->peak) {
        tally->peak_seen = analysis->peak;
        tally->peak_share = tally->live;
    }
    tally->live += growth;
    tally->allocations += change.allocations;
    tally->bytes += change.bytes;
    analysis->live += growth;
    analysis->allocations += change.allocations;
    analysis->bytes += change.bytes;
    if (change.birth >= analysis->first_tick) {
        tally->temporary += change.temporary;
        tally->leaked_allocations += change.allocations - change.frees;
        tally->leaked_bytes += growth;
    }
    if (change.allocations) {
        struct size_class *sizes = &analysis->histograms.sizes[histogram_class((uint64_t)size)];
        sizes->allocations += change.allocations;
        sizes->bytes += change.bytes;
    }
    if (change.frees) {
        uint64_t age = analysis->trace->facts.duration_ms - analysis->trace->ticks.items[change.birth];
        analysis->histograms.lifetimes[histogram_class(age)] += change.frees;
    }
    if (analysis->is_detailed || change.missed || change.other_thread)
        count_details(analysis, change);
    return tally->live >= 0 && analysis->live <= TRACE_MAX_BYTES &&
           (analysis->bytes | analysis->allocations) < TRACE_MAX_TOTAL;
}

static inline void settle(void *context)
{
    struct analysis *analysis = context;
    if (analysis->options.observer.settle)
        analysis->options.observer.settle(analysis->options.observer.context);
    if (analysis->live <= analysis->bucket_peak || analysis->phase != IN_WINDOW)
        return;
    analysis->bucket_peak = analysis->live;
    if (analysis->live > analysis->peak) {
        analysis->peak = analysis->live;
        analysis->window.peak_ms = analysis->window.end_ms;
    }
}

static bool allocate(void *context, const struct block *block)
{
    struct analysis *analysis = context;
    struct change change = {
        .site = block->site, .birth = trace_tick(analysis->trace), .allocations = block->count, .bytes = block->bytes};
    bool ok = count(analysis, change, block->size);
    settle(analysis);
    return ok;
}

static bool release(void *context, const struct block *block, uint32_t birth, unsigned flags)
{
    struct change change = {
        .site = block->site,
        .birth = birth,
        .frees = block->count,
        .freed = block->bytes,
        .temporary = flags & RELEASE_TEMPORARY ? block->count : 0,
        .missed = flags & RELEASE_MISSED ? block->count : 0,
        .other_thread = flags & RELEASE_ON_OTHER_THREAD ? block->count : 0,
    };
    return count(context, change, 0);
}

static bool apply_change(void *context, const struct change *change)
{
    struct analysis *analysis = context;
    analysis->batch_volume += change->frees + change->temporary + change->missed;
    if (analysis->batch_volume > TRACE_MAX_TOTAL ||
        !count(analysis, *change, change->allocations ? change->bytes / change->allocations : 0))
        return false;
    if (analysis->options.mappings)
        settle(analysis);
    return true;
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
        .allocate = allocate,
        .release = release,
        .change = apply_change,
        .settle = settle,
        .tick = start_tick,
        .mark = pass_mark,
        .resident = note_resident,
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
            free(tally->extra);
        }
    }
    free(analysis->tallies.items);
    free(analysis->touched.items);
    pattern_set_deinit(&analysis->matches);
    reader_destroy(analysis->reader);
    free(analysis);
}

struct reader *analysis_reader(struct analysis *analysis)
{
    return analysis->reader;
}
