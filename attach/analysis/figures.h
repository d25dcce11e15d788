/* The figures that are kept for every stack, thread and total. */
#pragma once

#include "attach/analysis/trend.h"
#include "attach/ledger/weight.h"

#include <stdbool.h>

enum metric {
    METRIC_ALLOCATIONS,
    METRIC_BYTES,
    METRIC_TEMPORARY,
    METRIC_PEAK,
    METRIC_LEAKED_ALLOCATIONS,
    METRIC_LEAKED,
    METRIC_GROWTH,
    METRIC_LIVE, /* At the window's end, whenever it was allocated and whatever is suppressed. */
    METRIC_MISSED_FREES,
    METRIC_OTHER_THREAD_FREES,
    METRIC_COUNT,
};

struct metric_info {
    const char *option; /* The value of --by, or NULL. */
    const char *key;    /* In JSON. */
    const char *noun;   /* Follows a figure in text. */
    bool is_bytes;
};

extern const struct metric_info metrics[METRIC_COUNT];

/* Leaked bytes for NULL. */
enum metric metric_find(const char *option);

struct figures {
    int64_t of[METRIC_COUNT];
    float variance[METRIC_COUNT]; /* Of estimates from a sampled trace; otherwise 0. */
    float sample_interval;        /* The largest behind them, or 0. */
    enum trend trend;             /* Of a sum, the most worrying among its parts. */
    float rate;                   /* Bytes a second, of the parts that are rising. */
};

/* The variances of the sets of blocks that a sampled trace's figures are made of. */
struct figure_variances {
    struct sample_variance allocated, leaked, live, peak;
    struct sample_variance growth; /* The new blocks that stayed and the older ones that went, together. */
};

/* The values are set already. */
void figures_set_variances(struct figures *figures, uint64_t sample_interval, struct figure_variances variances);

void figures_add(struct figures *sum, const struct figures *figures);

/* The change from `before` to `after`, whose errors add up. */
struct figures figures_change(const struct figures *before, const struct figures *after);

/* The `after` that a change was made from. */
struct figures figures_undo_change(const struct figures *before, const struct figures *change);

/* Bytes that were not seen are taken to be in blocks of at least this size. */
enum { SMALLEST_USUAL_BLOCK = 8 };

/* The true value lies within this much of the estimate, at least 19 times out of 20. */
int64_t figures_error(const struct figures *figures, enum metric metric);

/* By how much the estimate may be too low, even if the blocks that no sample hit are all smaller than usual. */
int64_t figures_most_missed(const struct figures *figures, enum metric metric);

/* With missed frees, some of what looks leaked may have been freed unseen. */
static inline bool figures_are_unsure(const struct figures *figures)
{
    return figures->of[METRIC_MISSED_FREES] > 0;
}
