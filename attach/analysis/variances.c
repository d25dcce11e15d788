/* Sums the variances of a sampled trace's blocks, for each set of them that makes a figure. */
#include "attach/analysis/state.h"

#include <stdlib.h>
#include <string.h>

static struct sample_variance *find_cohort(struct tally_variance *variance, uint64_t ms)
{
    size_t low = 0;
    for (size_t high = variance->young.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (variance->young.items[middle].ms < ms)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == variance->young.count || variance->young.items[low].ms != ms) {
        ARRAY_PUSH(&variance->young, (struct cohort_variance){0});
        struct cohort_variance *cohort = &variance->young.items[low];
        memmove(cohort + 1, cohort, (variance->young.count - 1 - low) * sizeof *cohort);
        *cohort = (struct cohort_variance){.ms = ms};
    }
    return &variance->young.items[low].live;
}

static void count_young(const struct analysis *analysis, struct tally_variance *variance, uint32_t tick,
                        struct sample_variance change)
{
    uint64_t now = analysis->trace->facts.duration_ms, birth = analysis->trace->ticks.items[tick];
    uint64_t min_age = analysis->options.min_age_ms;
    if (now - birth >= min_age)
        return;
    /* Dropping the older half at once keeps the moving rare. */
    size_t half = variance->young.count / 2;
    if (half && now - variance->young.items[half - 1].ms >= min_age) {
        variance->young.count -= half;
        memmove(variance->young.items, variance->young.items + half,
                variance->young.count * sizeof *variance->young.items);
    }
    sample_variance_add(find_cohort(variance, birth), change, 1);
}

void tally_count_variance(struct analysis *analysis, struct tally *tally, const struct site_change *change)
{
    if (!extra_of(tally)->variance)
        tally->extra->variance = xcalloc(1, sizeof *tally->extra->variance);
    struct figure_variances *of = &tally->extra->variance->of;
    struct sample_variance net = change->allocated_variance;
    sample_variance_add(&net, change->freed_variance, -1);
    if (tally->peak_seen != analysis->peak)
        of->peak = of->live;
    sample_variance_add(&of->live, net, 1);
    if (!tally->is_counted) {
        of->peak = of->live;
        return;
    }
    sample_variance_add(&of->allocated, change->allocated_variance, 1);
    if (change->birth < analysis->first_tick) {
        sample_variance_add(&of->growth, change->freed_variance, 1);
        return;
    }
    sample_variance_add(&of->growth, net, 1);
    sample_variance_add(&of->leaked, net, 1);
    count_young(analysis, tally->extra->variance, change->birth, net);
}

struct figure_variances tally_variances(const struct analysis *analysis, const struct tally *tally)
{
    const struct tally_variance *variance = tally->extra ? tally->extra->variance : NULL;
    if (!variance)
        return (struct figure_variances){0};
    struct figure_variances of = variance->of;
    if (tally->peak_seen != analysis->peak)
        of.peak = of.live;
    for (size_t i = 0; i < variance->young.count; i++)
        if (analysis->window.end_ms - variance->young.items[i].ms < analysis->options.min_age_ms)
            sample_variance_add(&of.leaked, variance->young.items[i].live, -1);
    return of;
}

void tally_variance_destroy(struct tally_variance *variance)
{
    if (variance)
        free(variance->young.items);
    free(variance);
}
