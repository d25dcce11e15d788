/* The state that a forked child must not inherit. The kernel clears it there, even after a raw clone. */
#pragma once

#include "track/system.h"

extern struct process_page {
    /* 0 while nothing is recorded. Any change makes each thread refresh its state before its next event. */
    _Alignas(PAGE_BYTES) _Atomic uint64_t generation;
    _Atomic bool is_set_up; /* False in a child that has not noticed yet. */
    _Alignas(2 * CACHE_LINE) _Atomic uint32_t lock;
} process_page __attribute__((visibility("hidden")));

/* The library's one lock. Its holder has all signals blocked, and never calls the program or takes the loader's locks.
 */
uint64_t process_lock(void);
void process_unlock(uint64_t signal_mask);

/* With the lock held. */
void process_start_generation(void);
void process_renew_generation(void);
