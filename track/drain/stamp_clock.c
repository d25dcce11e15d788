#include "track/drain/stamp_clock.h"

#include <string.h>

static void read_both(const struct stamp_clock *clock, uint64_t *ns, uint64_t *stamp)
{
    /* Being preempted between the two would skew every conversion, so the tightest of a few tries counts. */
    *stamp = *ns = monotonic_ns();
    uint64_t best = UINT64_MAX;
    for (int attempt = 0; clock->uses_cpu_counter && attempt < 3; attempt++) {
        uint32_t cpu;
        uint64_t before = cpu_counter(&cpu), now = monotonic_ns(), spread = cpu_counter(&cpu) - before;
        if (spread < best) {
            best = spread;
            *ns = now;
            *stamp = before + spread / 2;
        }
    }
}

void stamp_clock_init(struct stamp_clock *clock)
{
    char source[32];
    file_read_start("/sys/devices/system/clocksource/clocksource0/current_clocksource", source, sizeof source);
    *clock = (struct stamp_clock){.uses_cpu_counter =
                                      strcmp(source, CPU_COUNTER_CLOCKSOURCE "\n") == 0 && cpu_has_counter()};
    read_both(clock, &clock->start_ns, &clock->start_stamp);
}

void stamp_clock_read(struct stamp_clock *clock)
{
    uint64_t now;
    read_both(clock, &now, &clock->stamp);
    clock->elapsed_ns = now - clock->start_ns;
    clock->ns_per_stamp = (double)(clock->elapsed_ns + 1) / (double)(clock->stamp - clock->start_stamp + 1);
}
