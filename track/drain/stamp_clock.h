/* Turns the stamps of events into nanoseconds since the start of a recording. */
#pragma once

#include "track/base/system.h"

struct stamp_clock {
    bool uses_cpu_counter;
    uint64_t start_ns, start_stamp;
    uint64_t elapsed_ns, stamp; /* At the latest reading. */
    double ns_per_stamp;
};

/* Uses the CPU's counter where the kernel itself trusts it to agree between CPUs, and the system's clock elsewhere. */
void stamp_clock_init(struct stamp_clock *clock);
void stamp_clock_read(struct stamp_clock *clock);

/* Most exact for stamps near the latest reading. Negative for one from before the start. */
static inline int64_t stamp_clock_convert(const struct stamp_clock *clock, uint64_t stamp)
{
    double since_reading = (double)(int64_t)(stamp - clock->stamp) * clock->ns_per_stamp;
    return (int64_t)clock->elapsed_ns + (since_reading > -1e18 && since_reading < 1e18 ? (int64_t)since_reading : 0);
}
