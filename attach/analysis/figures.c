#include "attach/analysis/figures.h"

#include <math.h>
#include <string.h>

const struct metric_info metrics[] = {
    [METRIC_ALLOCATIONS] = {"allocations", "allocations", "allocations", false},
    [METRIC_BYTES] = {"bytes", "allocated_bytes", "allocated", true},
    [METRIC_TEMPORARY] = {"temporary", "temporary", "temporary", false},
    [METRIC_PEAK] = {"peak", "peak_bytes", "at the peak", true},
    [METRIC_LEAKED_ALLOCATIONS] = {NULL, "leaked_allocations", "leaked blocks", false},
    [METRIC_LEAKED] = {"leaked", "leaked_bytes", "leaked", true},
    [METRIC_GROWTH] = {"growth", "growth_bytes", "growth", true},
    [METRIC_LIVE] = {NULL, "live_bytes", "live", true},
    [METRIC_MISSED_FREES] = {NULL, "missed_frees", "missed frees", false},
    [METRIC_OTHER_THREAD_FREES] = {NULL, "other_thread_frees", "freed by another thread", false},
};

enum metric metric_find(const char *option)
{
    for (enum metric metric = 0; option && metric < METRIC_COUNT; metric++)
        if (metrics[metric].option && strcmp(metrics[metric].option, option) == 0)
            return metric;
    return METRIC_LEAKED;
}

void figures_add(struct figures *sum, const struct figures *figures)
{
    for (size_t i = 0; i < METRIC_COUNT; i++) {
        sum->of[i] += figures->of[i];
        sum->variance[i] += figures->variance[i];
    }
    sum->trend = figures->trend > sum->trend ? figures->trend : sum->trend;
    sum->rate += figures->rate;
}

static struct figures shift(struct figures figures, const struct figures *before, int sign)
{
    for (size_t i = 0; i < METRIC_COUNT; i++) {
        /* Missed frees on either side make a change unsure. */
        figures.of[i] += (i == METRIC_MISSED_FREES ? sign : -sign) * before->of[i];
        figures.variance[i] = fmaxf(figures.variance[i] + (float)sign * before->variance[i], 0);
    }
    return figures;
}

struct figures figures_change(const struct figures *before, const struct figures *after)
{
    return shift(*after, before, 1);
}

struct figures figures_undo_change(const struct figures *before, const struct figures *change)
{
    return shift(*change, before, -1);
}

int64_t figures_error(const struct figures *figures, enum metric metric)
{
    return llround(fmin(1.96 * sqrt((double)figures->variance[metric]), 0x1p60));
}
