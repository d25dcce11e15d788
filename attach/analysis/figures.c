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

void figures_set_variances(struct figures *figures, uint64_t sample_interval, struct figure_variances variances)
{
    double interval = (double)sample_interval;
    double values[METRIC_COUNT] = {
        [METRIC_ALLOCATIONS] = variances.allocated.count,    [METRIC_BYTES] = variances.allocated.bytes * interval,
        [METRIC_PEAK] = variances.peak.bytes * interval,     [METRIC_LEAKED_ALLOCATIONS] = variances.leaked.count,
        [METRIC_LEAKED] = variances.leaked.bytes * interval, [METRIC_GROWTH] = variances.growth.bytes * interval,
        [METRIC_LIVE] = variances.live.bytes * interval,
    };
    for (size_t i = 0; i < METRIC_COUNT; i++)
        figures->variance[i] = (float)fmin(fmax(values[i], 0), 0x1p120);
    figures->sample_interval = (float)interval;
}

void figures_add(struct figures *sum, const struct figures *figures)
{
    for (size_t i = 0; i < METRIC_COUNT; i++) {
        sum->of[i] += figures->of[i];
        sum->variance[i] += figures->variance[i];
    }
    sum->trend = figures->trend > sum->trend ? figures->trend : sum->trend;
    sum->rate += figures->rate;
    sum->sample_interval = fmaxf(sum->sample_interval, figures->sample_interval);
}

static struct figures shift(struct figures figures, const struct figures *before, int sign)
{
    for (size_t i = 0; i < METRIC_COUNT; i++) {
        /* Missed frees on either side make a change unsure. */
        figures.of[i] += (i == METRIC_MISSED_FREES ? sign : -sign) * before->of[i];
        figures.variance[i] = fmaxf(figures.variance[i] + (float)sign * before->variance[i], 0);
    }
    figures.sample_interval = fmaxf(figures.sample_interval, before->sample_interval);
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

static double variance_of(const struct figures *figures, enum metric metric)
{
    if (metric != METRIC_MISSED_FREES && metric != METRIC_OTHER_THREAD_FREES)
        return figures->variance[metric];
    /* A summary does not say which blocks these were, so they are taken to be like the others. */
    double per_block = figures->variance[METRIC_ALLOCATIONS] / fmax((double)figures->of[METRIC_ALLOCATIONS], 1);
    return fabs((double)figures->of[metric]) * fmin(per_block, figures->sample_interval);
}

/*
 * With many samples this is 2.2 standard errors, a little more than the usual 1.96 since their sum is skewed. With few,
 * the variance is itself too small just when the estimate is, and with none it is 0. So the margin has the form of the
 * score interval for a Poisson count, whose unit is the most that one sample can add. No sample then gives 3.84 units.
 */
static int64_t margin(const struct figures *figures, enum metric metric, uint64_t smallest_block)
{
    double interval = figures->sample_interval, variance = variance_of(figures, metric);
    if (interval == 0 || metric == METRIC_TEMPORARY)
        return 0;
    double unit = metrics[metric].is_bytes ? interval : weight_factor(smallest_block, (uint64_t)interval) - 1;
    /* The highest of many estimates is too high. There is about one for each time that the heap turned over. */
    double estimates = metric == METRIC_PEAK ? figures->variance[METRIC_BYTES] / (variance + unit * unit) : 1;
    double for_peak = 2 * log(fmax(estimates, 1)), half_floor = (1.96 * 1.96 + for_peak) * unit / 2;
    return llround(fmin(half_floor + sqrt((2.2 * 2.2 + for_peak) * variance + half_floor * half_floor), 0x1p60));
}

int64_t figures_error(const struct figures *figures, enum metric metric)
{
    return margin(figures, metric, SMALLEST_USUAL_BLOCK);
}

int64_t figures_most_missed(const struct figures *figures, enum metric metric)
{
    return margin(figures, metric, 0);
}
