#include "attach/analysis/state.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

void result_init(struct result *result, struct catalog *catalog)
{
    *result = (struct result){
        .catalog = catalog, .has_lifetimes = true, .timeline = {.bucket_ms = FIRST_BUCKET_MS, .count = 1}};
}

void result_deinit(struct result *result)
{
    for (size_t i = 0; i < result->recordings.count; i++)
        free(result->recordings.items[i].marks.items);
    for (size_t i = 0; i < result->stacks.count; i++)
        free(result->stacks.items[i].points.items);
    free(result->recordings.items);
    free(result->stacks.items);
    free(result->threads.items);
    free(result->suppressions.items);
    spans_deinit(&result->spans);
    index_deinit(&result->stack_index);
    index_deinit(&result->thread_index);
    index_deinit(&result->suppression_index);
}

/* The work of adding one analysis. */
struct result_builder {
    struct result *result;
    const struct analysis *analysis;
    size_t last_busy_bucket;
    struct pattern_set patterns;
    ARRAY(uint32_t) suppressions; /* The result's number for each pattern. */
    int64_t doubtful_bytes;
};

static void add_suppression(struct result_builder *builder, uint32_t pattern, bool is_from_trace)
{
    struct result *result = builder->result;
    uint32_t number;
    if (index_add(&result->suppression_index, pattern, &number))
        ARRAY_PUSH(&result->suppressions, (struct suppression){.pattern = pattern, .is_from_trace = is_from_trace});
    pattern_set_add(&builder->patterns, catalog_string(result->catalog, pattern));
    ARRAY_PUSH(&builder->suppressions, number);
}

static bool is_young(const struct analysis *analysis, const struct point *cohort)
{
    return analysis->window.end_ms - cohort->ms < analysis->options.min_age_ms;
}

static struct figures figures_of(const struct analysis *analysis, const struct tally *tally)
{
    struct figures figures = {.of = {
                                  [METRIC_ALLOCATIONS] = tally->allocations,
                                  [METRIC_BYTES] = tally->bytes,
                                  [METRIC_TEMPORARY] = tally->temporary,
                                  [METRIC_PEAK] = tally->peak_seen == analysis->peak ? tally->peak_share : tally->live,
                                  [METRIC_LEAKED_ALLOCATIONS] = tally->allocations - tally->frees,
                                  [METRIC_LEAKED] = tally->live - tally->start_live,
                                  [METRIC_GROWTH] = tally->live - tally->start_live,
                                  [METRIC_LIVE] = tally->live,
                              }};
    if (tally->extra) {
        figures.of[METRIC_LEAKED_ALLOCATIONS] += tally->extra->older_frees;
        figures.of[METRIC_LEAKED] += tally->extra->older_freed;
        figures.of[METRIC_MISSED_FREES] = tally->extra->missed;
        figures.of[METRIC_OTHER_THREAD_FREES] = tally->extra->other_thread;
        for (size_t i = 0; i < tally->extra->young.count; i++) {
            const struct point *cohort = &tally->extra->young.items[i];
            if (is_young(analysis, cohort)) {
                figures.of[METRIC_LEAKED_ALLOCATIONS] -= cohort->leaked_allocations;
                figures.of[METRIC_LEAKED] -= cohort->leaked_bytes;
            }
        }
    }
    figures.of[METRIC_LEAKED_ALLOCATIONS] = MAX(figures.of[METRIC_LEAKED_ALLOCATIONS], 0);
    figures.of[METRIC_LEAKED] = MAX(figures.of[METRIC_LEAKED], 0);
    if (analysis->trace->facts.sample_interval && !analysis->options.mappings)
        figures_set_variances(&figures, analysis->trace->facts.sample_interval, tally_variances(analysis, tally));
    return figures;
}

static void suppress(struct suppression *suppression, struct figures *figures)
{
    static const enum metric hidden[] = {METRIC_LEAKED_ALLOCATIONS, METRIC_LEAKED, METRIC_GROWTH};
    suppression->leaked_allocations += figures->of[METRIC_LEAKED_ALLOCATIONS];
    suppression->leaked_bytes += figures->of[METRIC_LEAKED];
    for (size_t i = 0; i < LENGTH_OF(hidden); i++) {
        suppression->has_matched |= figures->of[hidden[i]] != 0;
        figures->of[hidden[i]] = 0;
        figures->variance[hidden[i]] = 0;
    }
    figures->trend = TREND_UNKNOWN;
    figures->rate = 0;
}

static void copy_series(const struct analysis *analysis, const struct tally_extra *extra, bool is_suppressed,
                        series *points)
{
    points->capacity = points->count + extra->points.count + extra->young.count + 1;
    points->items = xreallocarray(points->items, points->capacity, sizeof *points->items);
    for (size_t i = 0; i < extra->points.count; i++) {
        struct point *point = &points->items[points->count++];
        *point = extra->points.items[i];
        if (is_suppressed)
            point->leaked_allocations = point->leaked_bytes = 0;
    }
    for (size_t i = 0; i < extra->young.count && !is_suppressed; i++) {
        const struct point *cohort = &extra->young.items[i];
        if (is_young(analysis, cohort))
            points->items[points->count++] = (struct point){.ms = cohort->ms - analysis->window.start_ms,
                                                            .leaked_allocations = -cohort->leaked_allocations,
                                                            .leaked_bytes = -cohort->leaked_bytes};
    }
}

/* The sites of a stack are listed as (stack << 32 | site). */
static enum trend judge_stack(const struct result_builder *builder, const uint64_t *sites, size_t count, double *rate)
{
    const struct analysis *analysis = builder->analysis;
    /* Most stacks hold nothing, and need no history. */
    if (count == 1 && analysis->tallies.items[(uint32_t)sites[0]].live == 0) {
        *rate = 0;
        return TREND_IN_FLIGHT;
    }
    struct stack_history history = {0};
    int64_t allocations = 0, bytes = 0;
    for (size_t i = 0; i < count; i++) {
        const struct tally *tally = &analysis->tallies.items[(uint32_t)sites[i]];
        floors_add_to(&tally->floors, history.floors, analysis->timeline.count);
        history.last_active_bucket = MAX(history.last_active_bucket, tally->last_active_bucket);
        history.live += tally->live;
        history.freed += tally->start_live + tally->bytes - tally->live;
        allocations += tally->allocations;
        bytes += tally->bytes;
    }
    history.block_size = allocations ? bytes / allocations : 0;
    return trend_judge(&history, &analysis->timeline, builder->last_busy_bucket, rate);
}

/* For a site that no limit bounds. What it seems to have gained may have been freed, and would hide an unseen leak. */
static void doubt_if_unsure(struct result_builder *builder, size_t site)
{
    const struct tally *tally = &builder->analysis->tallies.items[site];
    if (tally->extra && tally->extra->missed && !builder->analysis->trace->sites.items[site].is_mapping)
        builder->doubtful_bytes += MAX(tally->live - tally->start_live, 0);
}

static void add_stack(struct result_builder *builder, const uint64_t *sites, size_t count)
{
    struct result *result = builder->result;
    const struct analysis *analysis = builder->analysis;
    uint32_t stack = (uint32_t)(sites[0] >> 32), number;
    bool is_listed = index_find(&result->stack_index, stack, &number);
    struct stack_entry new_entry = {.stack = stack}, *entry = is_listed ? &result->stacks.items[number] : &new_entry;
    size_t pattern;
    bool is_suppressed = pattern_set_match(&builder->patterns, result->catalog, stack, &pattern);
    entry->is_suppressed |= is_suppressed;
    double rate;
    enum trend trend = judge_stack(builder, sites, count, &rate);
    double live = 0;
    for (size_t i = 0; i < count; i++)
        live += (double)analysis->tallies.items[(uint32_t)sites[i]].live;

    for (size_t i = 0; i < count; i++) {
        const struct tally *tally = &analysis->tallies.items[(uint32_t)sites[i]];
        const struct site *site = &analysis->trace->sites.items[(uint32_t)sites[i]];
        struct figures figures = figures_of(analysis, tally);
        if (tally->live) {
            figures.trend = trend;
            figures.rate = (float)(rate * (double)tally->live / live);
        }
        result->recorded_growth += figures.of[METRIC_GROWTH];
        if (is_suppressed) {
            suppress(&result->suppressions.items[builder->suppressions.items[pattern]], &figures);
            doubt_if_unsure(builder, (uint32_t)sites[i]);
        }
        if (index_add(&result->thread_index, site->thread, &number))
            ARRAY_PUSH(&result->threads, (struct thread_entry){.name = site->thread});
        figures_add(&result->threads.items[number].figures, &figures);
        figures_add(&entry->figures, &figures);
        figures_add(&result->totals, &figures);
        entry->protection |= site->protection;
        entry->map_flags |= site->map_flags;
        if (analysis->options.keep_series && tally->extra)
            copy_series(analysis, tally->extra, is_suppressed, &entry->points);
    }
    bool has_enough = result->enough_stacks && result->stacks.count >= result->enough_stacks;
    if (!is_listed && (!has_enough || entry->figures.of[result->needed_metric] || entry->points.items)) {
        index_add(&result->stack_index, stack, &number);
        ARRAY_PUSH(&result->stacks, new_entry);
    }
}

static void add_spans(struct result_builder *builder)
{
    const struct analysis *analysis = builder->analysis;
    struct result *result = builder->result;
    result->spans.has_overflowed |= analysis->spans.has_overflowed;
    for (size_t i = 0, pattern; i < analysis->spans.list.count; i++) {
        struct span span = analysis->spans.list.items[i];
        span.owner = analysis->trace->sites.items[span.owner].stack;
        if (pattern_set_match(&builder->patterns, result->catalog, span.owner, &pattern))
            span.frees = span.bytes = 0;
        spans_add(&result->spans, span, analysis->timeline.bucket_ms);
    }
}

static int compare_numbers(const void *left, const void *right)
{
    const uint64_t *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

static bool has_details(const struct tally *tally)
{
    const struct tally_extra *extra = tally->extra;
    return extra && (extra->missed || extra->older_frees || extra->points.count);
}

/* Returns the bytes of growth that are doubtful. */
static int64_t add_stacks(struct result *result, const struct analysis *analysis)
{
    const struct analysis_options *options = &analysis->options;
    const struct trace *trace = analysis->trace;
    struct result_builder builder = {
        .result = result, .analysis = analysis, .last_busy_bucket = trend_last_busy_bucket(&analysis->timeline)};
    for (size_t i = 0; i < options->suppressions.count; i++)
        add_suppression(&builder, catalog_add_string(result->catalog, options->suppressions.items[i]), false);
    for (size_t i = 0; i < trace->suppressions.count && !options->ignore_trace_suppressions; i++)
        add_suppression(&builder, trace->suppressions.items[i], true);

    ARRAY(uint64_t) sites = {0};
    for (size_t i = 0; i < analysis->tallies.count && analysis->window.has_opened; i++) {
        const struct tally *tally = &analysis->tallies.items[i];
        if (tally->is_selected && (tally->allocations || tally->bytes || tally->start_live || has_details(tally)))
            ARRAY_PUSH(&sites, (uint64_t)trace->sites.items[i].stack << 32 | i);
        if (!tally->is_selected)
            doubt_if_unsure(&builder, i);
    }
    if (sites.count)
        qsort(sites.items, sites.count, sizeof *sites.items, compare_numbers);
    for (size_t first = 0, end = 0; first < sites.count; first = end) {
        while (end < sites.count && sites.items[end] >> 32 == sites.items[first] >> 32)
            end++;
        add_stack(&builder, sites.items + first, end - first);
    }
    add_spans(&builder);
    free(sites.items);
    free(builder.suppressions.items);
    pattern_set_deinit(&builder.patterns);
    return builder.doubtful_bytes;
}

static void add_recording(struct result *result, const struct analysis *analysis, const char *path)
{
    const struct trace *trace = analysis->trace;
    const struct boundary *boundaries[] = {&analysis->options.since, &analysis->options.until};
    struct recording recording = {.path = path, .facts = trace->facts, .window = analysis->window};
    recording.window.has_closed = analysis->phase == AFTER_WINDOW;
    const struct analysis_options *options = &analysis->options;
    recording.has_low_peak = trace->facts.kind == TRACE_SUMMARY && !options->mappings && analysis->has_filtered_sites;
    recording.has_low_leak = trace->facts.from_heaptrack && trace->facts.kind != TRACE_RAW && analysis->first_tick > 0;
    recording.has_allocations = analysis->in_timeline.allocations > 0;
    if (analysis->phase != AFTER_WINDOW)
        recording.missing_mark = boundaries[analysis->phase == IN_WINDOW]->mark;
    for (size_t i = 0; i < trace->marks.count; i++) {
        const char *label = catalog_string(result->catalog, trace->marks.items[i].label);
        ARRAY_PUSH(&recording.marks, trace->marks.items[i]);
        for (size_t j = 0; label && j < LENGTH_OF(boundaries); j++)
            if (boundaries[j]->text && !boundaries[j]->mark && strcmp(boundaries[j]->text, label) == 0)
                recording.ambiguous_time = label;
    }
    ARRAY_PUSH(&result->recordings, recording);
}

static bool has_room(const struct result *result, const struct analysis *analysis)
{
    int64_t sum = analysis->volume | analysis->peak;
    for (size_t i = 0; i < METRIC_COUNT; i++)
        sum |= llabs(result->totals.of[i]);
    for (size_t i = 0; i < result->timeline.count; i++)
        sum |= result->timeline.moments[i].resident;
    sum |= llabs(result->memory.rise) | result->memory.highest_unexplained | result->memory.children;
    struct trace_facts facts = result_facts(result);
    return result->recordings.count == 0 ||
           (sum | result->pages.page_bytes | (int64_t)(facts.lost_events | facts.earlier_frees)) < TRACE_MAX_TOTAL / 2;
}

bool result_add(struct result *result, struct analysis *analysis, const char *path, struct error *error)
{
    const struct trace_facts *facts = &analysis->trace->facts;
    if (!has_room(result, analysis))
        return error_set(error, "the traces' totals are too large to add up");
    analysis_catch_up(analysis);
    add_recording(result, analysis, path);
    int64_t doubtful_bytes = add_stacks(result, analysis);
    struct memory_account account = accounting_result(&analysis->accounting, doubtful_bytes);
    memory_account_add(&result->memory, &account);
    result->has_doubtful_growth |= doubtful_bytes > account.unexplained / 2;
    result->min_age_ms = analysis->options.min_age_ms;
    result->is_mappings = analysis->options.mappings;
    result->has_lifetimes &= analysis->has_ages || analysis->tallies.count == 0;
    if (!result->is_mappings)
        result->sample_interval = MAX(result->sample_interval, facts->sample_interval);
    result->totals.sample_interval = (float)result->sample_interval;
    timeline_merge(&result->timeline, analysis->timeline);
    page_density_add(&result->pages, &analysis->pages);
    for (size_t i = 0; i < HISTOGRAM_CLASSES; i++) {
        result->histograms.sizes[i].allocations += analysis->histograms.sizes[i].allocations;
        result->histograms.sizes[i].bytes += analysis->histograms.sizes[i].bytes;
        result->histograms.lifetimes[i] += analysis->histograms.lifetimes[i];
    }
    for (size_t i = 0; i < result->stacks.count && analysis->options.keep_series; i++)
        series_coarsen(&result->stacks.items[i].points, result->timeline.bucket_ms);
    return true;
}

struct trace_facts result_facts(const struct result *result)
{
    struct trace_facts all = {0};
    for (size_t i = 0; i < result->recordings.count; i++) {
        const struct trace_facts *facts = &result->recordings.items[i].facts;
        if (i == 0) {
            all = *facts;
            continue;
        }
        all.end_reason = MAX(all.end_reason, facts->end_reason);
        all.duration_ms = MAX(all.duration_ms, facts->duration_ms);
        all.has_mappings |= facts->has_mappings;
        all.lost_events += facts->lost_events;
        all.earlier_frees += facts->earlier_frees;
    }
    return all;
}

bool result_has_account(const struct result *result)
{
    return result->recordings.count && result->memory.process_count == result->recordings.count;
}

bool result_resident(const struct result *result, int64_t *start, int64_t *end)
{
    *start = *end = 0;
    for (size_t i = 0; i < result->recordings.count; i++) {
        *start += result->recordings.items[i].window.start_resident;
        *end += result->recordings.items[i].window.end_resident;
    }
    return *start > 0;
}

double result_resident_share(int64_t growth, int64_t resident_rise)
{
    return fmin(fmax((double)growth / (double)resident_rise, 0), 1);
}
