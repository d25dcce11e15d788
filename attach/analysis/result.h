/* What one or more analyses found. Every output is made from this. */
#pragma once

#include "attach/analysis/accounting.h"
#include "attach/analysis/analysis.h"
#include "attach/analysis/figures.h"
#include "attach/analysis/pages.h"
#include "attach/analysis/spans.h"

enum { HISTOGRAM_CLASSES = 57 };

/* Class N holds the values above 2^(N-1), up to 2^N. Class 0 holds 0 and 1. */
static inline size_t histogram_class(uint64_t value)
{
    return (size_t)(63 - __builtin_clzll((value - (value != 0)) * 2 + 1));
}

struct histograms {
    struct size_class {
        int64_t allocations, bytes;
    } sizes[HISTOGRAM_CLASSES];
    int64_t lifetimes[HISTOGRAM_CLASSES]; /* Frees, by their blocks' age in milliseconds. */
};

/* Times count from the start of the recording. */
struct window {
    bool has_opened, has_closed; /* It has closed if it ends before the trace does. */
    uint64_t start_ms, end_ms, peak_ms, first_allocation_ms;
    int64_t start_resident, end_resident; /* 0 when unknown. */
};

struct recording {
    const char *path;
    struct trace_facts facts;
    struct window window;
    bool has_low_peak, has_low_leak; /* Its kind of trace gives only a lower bound under these filters. */
    bool has_allocations;            /* In the window, that pass the filters. */
    ARRAY(struct mark) marks;
    const char *missing_mark;   /* One that the window needs. */
    const char *ambiguous_time; /* A boundary that was taken as a time, but is also a mark's label. */
};

struct stack_entry {
    uint32_t stack;
    bool is_suppressed;
    uint32_t protection, map_flags; /* Of all its mappings together. */
    struct figures figures;
    series points; /* With `keep_series`. */
};

struct thread_entry {
    uint32_t name;
    struct figures figures;
};

struct suppression {
    uint32_t pattern; /* A string. */
    bool is_from_trace;
    bool has_matched;
    int64_t leaked_allocations, leaked_bytes; /* What it hid. */
};

struct result {
    struct catalog *catalog;
    ARRAY(struct recording) recordings;
    bool is_mappings, has_lifetimes;
    uint64_t sample_interval; /* The largest among the traces. */

    /* Optional, to save memory on one trace: with this many stacks listed, those without the metric are left out. */
    size_t enough_stacks;
    enum metric needed_metric;

    struct figures totals;
    int64_t recorded_growth;      /* Before suppressions. */
    struct memory_account memory; /* Of the traces that have readings. */
    bool has_doubtful_growth;     /* Most of the unexplained may be in hidden stacks with missed frees. */
    uint64_t min_age_ms;
    ARRAY(struct stack_entry) stacks;
    ARRAY(struct thread_entry) threads;
    ARRAY(struct suppression) suppressions;
    struct timeline timeline;
    struct spans spans; /* With `keep_spans`. Those of suppressed stacks have only their temporary blocks. */
    struct histograms histograms;
    struct page_density pages; /* Of raw traces, at the window's end. */

    struct index stack_index, thread_index, suppression_index;
};

void result_init(struct result *result, struct catalog *catalog);
void result_deinit(struct result *result);

/* Adds what an analysis has seen so far; it can go on reading afterwards. `path` must outlive the result.
 * Fails only when the sums get too large. */
bool result_add(struct result *result, struct analysis *analysis, const char *path, struct error *error);

/* The traces as one: the worst end, the longest duration, and the sums of the counts. */
struct trace_facts result_facts(const struct result *result);

/* Whether `memory` covers every trace. */
bool result_has_account(const struct result *result);

/* Returns false when no trace gives its resident size. */
bool result_resident(const struct result *result, int64_t *start, int64_t *end);

/* How much of a rise in the resident size the heap's growth explains, from 0 to 1. */
double result_resident_share(int64_t growth, int64_t resident_rise);
