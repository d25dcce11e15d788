/*
 * Limits how long a target waits for its recorder. Waiting while the recorder makes steady progress is the normal cost
 * of recording. A stall is a tenth of a second or more without progress. One may last a second, and together they may
 * take two seconds, and after that a fiftieth of the time.
 */
#pragma once

#include "track/base/system.h"

/* All zeroes is a full budget. Threads and processes can share one. Times are those of monotonic_ns(). */
struct wait_budget {
    _Atomic uint64_t charged_until; /* So that a stall counts once, however many threads it holds up. */
    _Atomic uint64_t full_again_at;
};

/* One wait. Starts as {budget, progress}. */
struct waiter {
    struct wait_budget *budget;
    const _Atomic uint32_t *progress; /* Changes while the recorder works. */
    bool is_patient;                  /* Lets one stall use up the whole budget. */
    uint64_t waited_ns;
    uint64_t stalled_ns; /* Since the latest progress. */
};

enum wait_verdict { WAIT_MAY_GO_ON, WAIT_IS_TOO_LONG, WAIT_BUDGET_IS_SPENT };

/* Sleeps for a moment, unless the word has changed or is woken. */
enum wait_verdict waiter_sleep(struct waiter *waiter, _Atomic uint32_t *word, uint32_t expected);

bool wait_budget_is_spent(const struct wait_budget *budget);
