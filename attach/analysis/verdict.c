#include "attach/analysis/verdict.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

const char *const outcome_names[] = {"passed", "no_verdict", "failed"};

static const struct {
    const char *name;
    enum metric metric;
} limit_kinds[LIMIT_KIND_COUNT] = {
    [LIMIT_GROWTH] = {"growth", METRIC_GROWTH},
    [LIMIT_LEAKED] = {"leaked", METRIC_LEAKED},
    [LIMIT_PEAK] = {"peak", METRIC_PEAK},
    [LIMIT_ALLOCATIONS] = {"allocations", METRIC_ALLOCATIONS},
    [LIMIT_RSS_GROWTH] = {"rss-growth", METRIC_GROWTH},
};

#define ONLY(kind) (1U << (kind))
#define ALL_LIMITS (ONLY(LIMIT_KIND_COUNT) - 1)

/* The limits that can still pass under each kind of caveat, and those that can still fail for sure. */
static const struct {
    unsigned can_pass, can_fail;
} caveat_effects[CAVEAT_KIND_COUNT] = {
    [CAVEAT_NOTE] = {ALL_LIMITS, ALL_LIMITS},
    [CAVEAT_LOW_PEAK] = {ALL_LIMITS & ~ONLY(LIMIT_PEAK), ALL_LIMITS},
    [CAVEAT_LOW_LEAK] = {ALL_LIMITS & ~ONLY(LIMIT_LEAKED), ALL_LIMITS},
    [CAVEAT_OTHER_GROWTH] = {ALL_LIMITS, ALL_LIMITS}, /* Its size decides. */
    [CAVEAT_UNFINISHED] = {0, ALL_LIMITS},
    [CAVEAT_CUT_SHORT] = {0, ONLY(LIMIT_PEAK) | ONLY(LIMIT_ALLOCATIONS)},
    [CAVEAT_MISSED_EVENTS] = {ONLY(LIMIT_RSS_GROWTH), ONLY(LIMIT_RSS_GROWTH) | ONLY(LIMIT_ALLOCATIONS)},
    [CAVEAT_NO_ALLOCATIONS] = {ONLY(LIMIT_RSS_GROWTH), ONLY(LIMIT_RSS_GROWTH)},
    [CAVEAT_TOO_YOUNG] = {ALL_LIMITS & ~ONLY(LIMIT_LEAKED), ALL_LIMITS},
    [CAVEAT_NO_WINDOW] = {0, 0},
};

void verdict_init(struct verdict *verdict, const struct result *result, const struct result *baseline,
                  bool is_heap_only)
{
    *verdict = (struct verdict){.result = result, .baseline = baseline, .is_heap_only = is_heap_only};
    caveats_collect(&verdict->caveats, result, baseline != NULL);
    verdict->own_caveat_count = verdict->caveats.count;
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
    const struct figures *now = &result->totals, *before = baseline ? &baseline->totals : &(struct figures){0};
    enum metric metric = limit->metric;
    limit->high += llround(hypot((double)figures_most_missed(now, metric), (double)figures_error(before, metric)));
    limit->low -= llround(hypot((double)figures_error(now, metric), (double)figures_most_missed(before, metric)));
}

static bool straddles(const struct limit *limit)
{
    return limit->low <= limit->most && limit->most < limit->high;
}

static void raise_doubt(struct limit *limit, const char *doubt)
{
    if (straddles(limit) && !limit->doubt)
        limit->doubt = doubt;
}

static void allow_for_unseen(struct limit *limit, int64_t base, int64_t bytes, const char *doubt)
{
    limit->high = MAX(limit->high, base + (metrics[limit->metric].is_bytes ? bytes : bytes / SMALLEST_USUAL_BLOCK));
    raise_doubt(limit, doubt);
}

static void allow_for_other_growth(struct limit *limit, const struct result *result, const struct result *baseline)
{
    const struct memory_account *now = &result->memory,
                                *before = baseline ? &baseline->memory : &(struct memory_account){0};
    int64_t unexplained = limit->kind == LIMIT_PEAK ? now->highest_unexplained - before->highest_unexplained
                                                    : now->unexplained - before->unexplained;
    /* What sampling misses of the heap is unexplained too, so the two margins do not add up. */
    if (limit->kind != LIMIT_RSS_GROWTH)
        allow_for_unseen(limit, limit->value, memory_account_beyond_noise(now, unexplained),
                         "memory that the trace does not explain could break it; --heap-only judges the recorded heap "
                         "alone, and --max-rss-growth the whole process");
    allow_for_unseen(limit, limit->high, memory_account_beyond_noise(now, now->children - before->children),
                     "child processes could have broken it; record them with --children, or leave them out with "
                     "--heap-only");
}

static void measure(struct limit *limit, const struct result *result, const struct result *baseline)
{
    if (limit->kind == LIMIT_RSS_GROWTH) {
        limit->low = limit->high = limit->value = result->memory.rise - (baseline ? baseline->memory.rise : 0);
        if (!result_has_account(result) || (baseline && !result_has_account(baseline)))
            limit->doubt = "a trace does not give the process's anonymous memory; record it again";
        return;
    }
    limit->low = limit->high = limit->value =
        result->totals.of[limit->metric] - (baseline ? baseline->totals.of[limit->metric] : 0);
    allow_for_missed_frees(limit, result, 1);
    if (baseline)
        allow_for_missed_frees(limit, baseline, -1);
    raise_doubt(limit,
                "it hangs on stacks with missed frees, as when a pool is reset or a function that frees is not hooked");
    allow_for_sampling(limit, result, baseline);
    raise_doubt(limit, "the limit is within the sampling error; record with a smaller --sample");
}

static bool caveats_allow(const struct verdict *verdict, const struct limit *limit)
{
    unsigned allowed = ALL_LIMITS;
    for (size_t i = 0; i < verdict->caveats.count; i++) {
        /* What a baseline lacks could have made up for any increase. */
        bool fails = limit->value > limit->most && i < verdict->own_caveat_count;
        enum caveat_kind kind = verdict->caveats.items[i].kind;
        allowed &= fails ? caveat_effects[kind].can_fail : caveat_effects[kind].can_pass;
    }
    return allowed & ONLY(limit->kind);
}

void verdict_add_limit(struct verdict *verdict, enum limit_kind kind, int64_t most)
{
    struct limit limit = {
        .kind = kind, .name = limit_kinds[kind].name, .metric = limit_kinds[kind].metric, .most = most};
    measure(&limit, verdict->result, verdict->baseline);
    if (!verdict->is_heap_only)
        allow_for_other_growth(&limit, verdict->result, verdict->baseline);
    if (!caveats_allow(verdict, &limit))
        limit.doubt = "the trace cannot support a verdict";

    limit.outcome = limit.doubt ? OUTCOME_UNDECIDED : limit.value > most ? OUTCOME_FAILED : OUTCOME_PASSED;
    verdict->outcome = MAX(verdict->outcome, limit.outcome);
    ARRAY_PUSH(&verdict->limits, limit);
}
