/* What an analysis has counted so far. analysis.c, counting.c and variances.c keep it, and result.c reads it. */
#pragma once

#include "attach/analysis/accounting.h"
#include "attach/analysis/analysis.h"
#include "attach/analysis/floors.h"
#include "attach/analysis/patterns.h"
#include "attach/analysis/result.h"

/* Of the live blocks that were born in one tick. */
struct cohort_variance {
    uint64_t ms;
    struct sample_variance live;
};

/* The variances of one site's estimates. */
struct tally_variance {
    struct figure_variances of; /* `peak` is kept like the tally's `peak_share`, and `leaked` includes young blocks. */
    ARRAY(struct cohort_variance) young; /* With --min-age: of recent ticks, in order of birth. */
};

/* What few sites, or few analyses, need. */
struct tally_extra {
    int64_t missed, other_thread;
    int64_t older_frees, older_freed; /* Of blocks from before the window. */
    series points;
    series young;                    /* With --min-age: the live blocks of recent ticks, by their time of birth. */
    struct tally_variance *variance; /* In a sampled trace. */
};

/* One site. */
struct tally {
    int64_t live;
    /* Copying every site at each new peak would be slow. Instead a site saves its share just before it first
     * changes after one, and notes which peak that was. If it has not changed since, its share is `live`. */
    int64_t peak_share, peak_seen;
    int64_t allocations, bytes, frees, temporary;
    bool is_selected;
    bool is_counted; /* Selected, and the window is open. */
    bool is_touched; /* In this tick. */
    uint16_t last_active_bucket;
    int64_t start_live;
    struct floors floors;
    struct tally_extra *extra;
};

enum phase { BEFORE_WINDOW, IN_WINDOW, AFTER_WINDOW };

static inline struct tally_extra *extra_of(struct tally *tally)
{
    if (!tally->extra)
        tally->extra = xcalloc(1, sizeof *tally->extra);
    return tally->extra;
}

struct analysis {
    ARRAY(struct tally) tallies;
    ARRAY(uint32_t) touched; /* In this tick. */
    const struct trace *trace;
    int64_t live, peak, bucket_peak;
    int64_t blocks, blocks_at_bucket_peak; /* Live ones, whatever the filters keep. */
    int64_t small_bytes, small_peak;       /* Likewise. The peak is this tick's. */
    int64_t volume;                 /* More than any sum that is kept, so that one comparison rules out overflow. */
    uint32_t first_tick, open_tick; /* The second is the one that end_tick() will end. */
    bool has_ages, has_filtered_sites;
    bool is_detailed; /* Some option needs more than the usual work for each event. */
    struct histograms histograms;

    struct analysis_options options;
    struct reader *reader;
    struct pattern_set matches;
    enum phase phase;
    struct window window;
    struct timeline timeline;
    struct size_class in_timeline; /* The allocations that it holds already. */
    int64_t resident;
    struct accounting accounting;
    int64_t filtered_live, filtered_peak; /* Of the heap's sites that are not selected. The peak is this tick's. */
    int64_t noted_volume, noted_blocks;   /* When the accounting was last told of events. */
    bool has_unnoted_events;              /* That were not counted. */
    struct page_density pages;
    struct spans spans;
};

static inline struct heap_level whole_heap(const struct analysis *analysis)
{
    return (struct heap_level){analysis->live + analysis->filtered_live, analysis->blocks, analysis->small_bytes};
}

/* For struct trace_sink. */
size_t analysis_apply_events(void *context, const struct trace_event *events, size_t count);
bool analysis_apply_change(void *context, const struct site_change *change);
void analysis_settle(void *context);

/* In a sampled trace, this comes before the change is counted. */
void tally_count_variance(struct analysis *analysis, struct tally *tally, const struct site_change *change);
struct figure_variances tally_variances(const struct analysis *analysis, const struct tally *tally);
void tally_variance_destroy(struct tally_variance *variance);

/* Brings the floors, the timeline and the window up to the latest event. */
void analysis_catch_up(struct analysis *analysis);
