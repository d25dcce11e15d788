#include "track/channel/wait_budget.h"

enum {
    STEP_NS = 10 * NS_PER_MS,
    SHORTEST_STALL_NS = 100 * NS_PER_MS,
    LONGEST_STALL_NS = NS_PER_SECOND,
    BUDGET_NS = 2 * NS_PER_SECOND,
    /* A stall is earned back in this many times its length. */
    REFILL_FACTOR = 50,
};

/* Returns the earlier value. */
static uint64_t raise_to(_Atomic uint64_t *value, uint64_t least)
{
    uint64_t earlier = *value;
    while (earlier < least && !atomic_compare_exchange_weak(value, &earlier, least)) {
    }
    return earlier;
}

static void charge(struct wait_budget *budget, uint64_t now, uint64_t length)
{
    uint64_t charged_until = raise_to(&budget->charged_until, now);
    if (charged_until >= now)
        return;
    raise_to(&budget->full_again_at, now);
    budget->full_again_at += REFILL_FACTOR * (length < now - charged_until ? length : now - charged_until);
}

bool wait_budget_is_spent(const struct wait_budget *budget)
{
    return budget->full_again_at >= monotonic_ns() + (uint64_t)REFILL_FACTOR * BUDGET_NS;
}

enum wait_verdict waiter_sleep(struct waiter *waiter, _Atomic uint32_t *word, uint32_t expected)
{
    uint32_t progress = *waiter->progress;
    uint64_t start = monotonic_ns();
    futex_wait(word, expected, STEP_NS);
    /* Time in which this thread did not run either, as in a frozen container, is not the recorder's fault. */
    uint64_t now = monotonic_ns(), step = now - start < 2 * STEP_NS ? now - start : 2 * STEP_NS;
    bool was_stalled = waiter->stalled_ns >= SHORTEST_STALL_NS;
    waiter->waited_ns += step;
    waiter->stalled_ns = *waiter->progress == progress ? waiter->stalled_ns + step : 0;
    if (waiter->stalled_ns < SHORTEST_STALL_NS)
        return WAIT_MAY_GO_ON;
    if (waiter->stalled_ns >= LONGEST_STALL_NS && !waiter->is_patient) {
        /* Whoever shares the budget is not to wait as long again. */
        raise_to(&waiter->budget->full_again_at, now + (uint64_t)REFILL_FACTOR * (BUDGET_NS + SHORTEST_STALL_NS));
        return WAIT_IS_TOO_LONG;
    }
    charge(waiter->budget, now, was_stalled ? step : waiter->stalled_ns);
    return wait_budget_is_spent(waiter->budget) ? WAIT_BUDGET_IS_SPENT : WAIT_MAY_GO_ON;
}
