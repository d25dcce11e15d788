#include "attach/analysis/verdict.h"

#include <math.h>
#include <stdlib.h>

const char *const outcome_names[] = {"passed", "no_verdict", "failed"};

void verdict_init(struct verdict *verdict, const struct result *result, const struct result *baseline)
{
    *verdict = (struct verdict){.result = result, .baseline = baseline};
    caveats_collect(&verdict->caveats, result, baseline != NULL);
    if (baseline)
        caveats_collect(&verdict->caveats, baseline, true);
}

void verdict_deinit(struct verdict *verdict)
{
    free(verdict->limits.items);
    caveats_deinit(&verdict->caveats);
}

/* Any of what a stack with missed frees seems to hold may have been freed. */
static void allow_for_missed_frees(struct limit *limit, const struct result *result, int sign)
{
    for (size_t i = 0; i < result->stacks.count && limit->metric != METRIC_ALLOCATIONS; i++) {
        const struct figures *figures = &result->stacks.items[i].figures;
        int64_t share = sign * figures->of[limit->metric];
        if (figures_are_unsure(figures))
            *(share > 0 ? &limit->low : &limit->high) -= share;
    }
}

static void allow_for_sampling(struct limit *limit, const struct result *result, const struct result *baseline)
{
    double error = (double)figures_error(&result->totals, limit->metric);
    if (baseline)
        error = hypot(error, (double)figures_error(&baseline->totals, limit->metric));
    /* One time in 20, three intervals' worth of bytes yield no sample at all, and so no variance either. */
    double unseen = metrics[limit->metric].is_bytes ? 3 : 0;
    limit->high += llround(hypot(error, unseen * (double)result->sample_interval));
    limit->low -= llround(hypot(error, baseline ? unseen * (double)baseline->sample_interval : 0));
}

static bool straddles(const struct limit *limit)
{
    return limit->low <= limit->most && limit->most < limit->high;
}

void verdict_add_limit(struct verdict *verdict, enum metric metric, int64_t most)
{
    const struct result *result = verdict->result, *baseline = verdict->baseline;
    int64_t value = result->totals.of[metric] - (baseline ? baseline->totals.of[metric] : 0);
    struct limit limit = {.metric = metric, .most = most, .value = value, .low = value, .high = value};
    allow_for_missed_frees(&limit, result, 1);
    if (baseline)
        allow_for_missed_frees(&limit, baseline, -1);
    if (straddles(&limit))
        limit.doubt = "it hangs on stacks with missed frees; `heapattach run` misses none";
    allow_for_sampling(&limit, result, baseline);
    if (straddles(&limit) && !limit.doubt)
        limit.doubt = "the limit is within the sampling error; record with a smaller --sample";
    for (size_t i = 0; i < verdict->caveats.count; i++)
        if (verdict->caveats.items[i].is_grave)
            limit.doubt = "the trace cannot support a verdict";

    limit.outcome = limit.doubt ? OUTCOME_UNDECIDED : value > most ? OUTCOME_FAILED : OUTCOME_PASSED;
    if (limit.outcome > verdict->outcome)
        verdict->outcome = limit.outcome;
    ARRAY_PUSH(&verdict->limits, limit);
}
