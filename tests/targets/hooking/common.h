/* What the targets of the tests of hooking and recording share. */
#pragma once

#include "tests/targets/borrowing/common.h"

#include <stdint.h>

/* A function that keeps its own frame and name. */
#ifdef __clang__
#define FRAME __attribute__((noinline))
#else
#define FRAME __attribute__((noipa))
#endif

/* Hides a value from the optimiser, which so can drop no allocation and make no tail call. */
#define KEEP(expression)                                 \
    ({                                                   \
        __typeof__(expression) kept_ = (expression);     \
        __asm__ volatile("" : "+r"(kept_) : : "memory"); \
        kept_;                                           \
    })

/* Does the work once for each line of input. */
static inline int serve(void (*work)(void))
{
    for (say("ready"); hear(); say("done"))
        work();
    return 0;
}

static inline uint32_t random_below(uint64_t *state, uint32_t limit)
{
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return (uint32_t)(*state >> 33) % limit;
}
