/* The work that an analysis does for each event. */
#include "attach/analysis/state.h"

#include <stdlib.h>
#include <sys/param.h>

static void count_young(struct analysis *analysis, series *young, const struct site_change *change)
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

static void count_in_series(struct analysis *analysis, series *points, const struct site_change *change)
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
        if (analysis->options.keep_spans && birth < point->ms)
            spans_add(&analysis->spans,
                      (struct span){change->site, birth, point->ms, change->frees, change->freed, change->temporary},
                      bucket_ms);
        point = series_at(points, birth - birth % bucket_ms);
    }
    point->leaked_allocations += change->allocations - change->frees;
    point->leaked_bytes += change->bytes - change->freed;
}

static void count_details(struct analysis *analysis, struct tally *tally, const struct site_change *change)
{
    const struct analysis_options *options = &analysis->options;
    if (change->missed || change->other_thread) {
        extra_of(tally)->missed += change->missed;
        tally->extra->other_thread += change->other_thread;
    }
    if (options->keep_series)
        count_in_series(analysis, &extra_of(tally)->points, change);
    if (change->birth < analysis->first_tick) {
        extra_of(tally)->older_frees += change->frees;
        tally->extra->older_freed += change->freed;
        tally->temporary -= change->temporary;
        return;
    }
    if (options->min_age_ms)
        count_young(analysis, &extra_of(tally)->young, change);
    if (options->observer.change)
        options->observer.change(options->observer.context, analysis->trace, change);
}

static inline int64_t in_small_blocks(int64_t bytes, int64_t count)
{
    return (int64_t)weight_in_small_blocks((struct weight){(uint64_t)bytes, (uint64_t)count});
}

/* Comes after the change to the live bytes. A mapping is no small block: no allocator keeps it once it is unmapped. */
static void count_small_blocks(struct analysis *analysis, const struct site_change *change)
{
    if (analysis->trace->sites.items[change->site].is_mapping)
        return;
    int64_t small = analysis->small_bytes + in_small_blocks(change->bytes, change->allocations) -
                    in_small_blocks(change->freed, change->frees);
    /* A summary's line that mixes small and large blocks can add more than their frees take away, or less. */
    analysis->small_bytes = MAX(MIN(small, whole_heap(analysis).bytes), 0);
}

static bool count_outside(struct analysis *analysis, struct tally *tally, const struct site_change *change)
{
    if (change->missed)
        extra_of(tally)->missed += change->missed;
    if (analysis->phase == AFTER_WINDOW)
        return true;
    tally->live += change->bytes - change->freed;
    if (tally->is_selected)
        analysis->live += change->bytes - change->freed;
    else if (!analysis->trace->sites.items[change->site].is_mapping)
        analysis->filtered_live += change->bytes - change->freed;
    count_small_blocks(analysis, change);
    analysis->filtered_peak = MAX(analysis->filtered_peak, analysis->filtered_live);
    analysis->blocks += change->allocations - change->frees;
    analysis->has_unnoted_events = true;
    return (uint64_t)tally->live <= TRACE_MAX_BYTES && analysis->live <= TRACE_MAX_BYTES &&
           analysis->filtered_live <= TRACE_MAX_BYTES && llabs(analysis->blocks) <= TRACE_MAX_TOTAL;
}

static inline void move_live(struct analysis *analysis, struct tally *tally, int64_t bytes)
{
    if (tally->peak_seen != analysis->peak) {
        tally->peak_seen = analysis->peak;
        tally->peak_share = tally->live;
    }
    tally->live += bytes;
    analysis->live += bytes;
}

static inline bool count_allocations(struct analysis *analysis, struct tally *tally, int64_t count, int64_t bytes,
                                     int64_t size)
{
    struct size_class *sizes = &analysis->histograms.sizes[histogram_class((uint64_t)size)];
    move_live(analysis, tally, bytes);
    analysis->blocks += count;
    tally->allocations += count;
    tally->bytes += bytes;
    sizes->allocations += count;
    sizes->bytes += bytes;
    analysis->volume += count + bytes;
    return analysis->volume < TRACE_MAX_TOTAL;
}

static inline bool count_frees(struct analysis *analysis, struct tally *tally, int64_t count, int64_t bytes,
                               int64_t temporary, uint32_t birth)
{
    move_live(analysis, tally, -bytes);
    analysis->blocks -= count;
    tally->frees += count;
    tally->temporary += temporary;
    if (analysis->has_ages) {
        uint64_t age = analysis->trace->facts.duration_ms - analysis->trace->ticks.items[birth];
        analysis->histograms.lifetimes[histogram_class(age)] += count;
    }
    return tally->live >= 0;
}

static inline void touch(struct analysis *analysis, struct tally *tally, uint32_t site)
{
    if (!tally->is_touched) {
        tally->is_touched = true;
        ARRAY_PUSH(&analysis->touched, site);
    }
}

static bool count_change(struct analysis *analysis, const struct site_change *change, int64_t size)
{
    struct tally *tally = &analysis->tallies.items[change->site];
    if (analysis->trace->facts.sample_interval && tally->is_selected && analysis->phase != AFTER_WINDOW)
        tally_count_variance(analysis, tally, change);
    if (!tally->is_counted)
        return count_outside(analysis, tally, change);
    touch(analysis, tally, change->site);
    count_details(analysis, tally, change);
    if (!count_allocations(analysis, tally, change->allocations, change->bytes, size) ||
        !count_frees(analysis, tally, change->frees, change->freed, change->temporary, change->birth))
        return false;
    count_small_blocks(analysis, change);
    return analysis->live <= TRACE_MAX_BYTES;
}

static inline bool note_high(struct analysis *analysis)
{
    analysis->small_peak = MAX(analysis->small_peak, analysis->small_bytes);
    if (analysis->live <= analysis->bucket_peak)
        return true;
    analysis->bucket_peak = analysis->live;
    analysis->blocks_at_bucket_peak = analysis->blocks;
    if (analysis->live > analysis->peak) {
        analysis->peak = analysis->live;
        analysis->window.peak_ms = analysis->window.end_ms;
    }
    return analysis->live <= TRACE_MAX_BYTES;
}

void analysis_settle(void *context)
{
    struct analysis *analysis = context;
    if (analysis->options.observer.settle)
        analysis->options.observer.settle(analysis->options.observer.context);
    if (analysis->phase == IN_WINDOW)
        note_high(analysis);
    else if (analysis->phase == BEFORE_WINDOW)
        accounting_note_earlier_level(&analysis->accounting, whole_heap(analysis));
}

static __attribute__((noinline)) bool apply_as_change(struct analysis *analysis, const struct trace_event *event)
{
    const struct block *block = event->block;
    bool is_free = event->flags & EVENT_IS_FREE;
    struct site_change change = {
        .site = block->site,
        .birth = event->birth,
        .allocations = is_free ? 0 : block->count,
        .bytes = is_free ? 0 : block->bytes,
        .frees = is_free ? block->count : 0,
        .freed = is_free ? block->bytes : 0,
        .temporary = event->flags & EVENT_TEMPORARY ? block->count : 0,
        .missed = event->flags & EVENT_MISSED ? block->count : 0,
        .other_thread = event->flags & EVENT_ON_OTHER_THREAD ? block->count : 0,
    };
    uint64_t interval = analysis->trace->facts.sample_interval;
    if (interval)
        *(is_free ? &change.freed_variance : &change.allocated_variance) =
            weight_variance((struct weight){(uint64_t)block->bytes, block->count}, (uint64_t)block->size, interval);
    bool ok = count_change(analysis, &change, block->size);
    analysis_settle(analysis);
    return ok;
}

size_t analysis_apply_events(void *context, const struct trace_event *events, size_t count)
{
    struct analysis *analysis = context;
    struct tally *tallies = analysis->tallies.items;
    /* Blocks older than this need more than the usual work. */
    uint32_t usual_birth =
        analysis->is_detailed || analysis->trace->facts.sample_interval ? UINT32_MAX : analysis->first_tick;
    for (const struct trace_event *event = events; event < events + count; event++) {
        const struct block *block = event->block;
        struct tally *tally = &tallies[block->site];
        bool ok;
        if (!tally->is_counted || event->birth < usual_birth || event->flags & (EVENT_MISSED | EVENT_ON_OTHER_THREAD)) {
            ok = apply_as_change(analysis, event);
        } else {
            touch(analysis, tally, block->site);
            int64_t small = in_small_blocks(block->bytes, block->count);
            analysis->small_bytes += event->flags ? -small : small;
            ok = event->flags ? count_frees(analysis, tally, block->count, block->bytes,
                                            event->flags & EVENT_TEMPORARY ? block->count : 0, event->birth)
                              : count_allocations(analysis, tally, block->count, block->bytes, block->size) &&
                                    note_high(analysis);
        }
        if (!ok)
            return (size_t)(event - events);
    }
    return count;
}

bool analysis_apply_change(void *context, const struct site_change *change)
{
    struct analysis *analysis = context;
    analysis->volume += change->frees + change->temporary + change->missed;
    if (analysis->volume > TRACE_MAX_TOTAL ||
        !count_change(analysis, change, change->allocations ? change->bytes / change->allocations : 0))
        return false;
    if (analysis->options.mappings)
        analysis_settle(analysis);
    return true;
}
