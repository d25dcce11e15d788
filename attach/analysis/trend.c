#include "attach/analysis/trend.h"

#include <math.h>
#include <stdbool.h>
#include <sys/param.h>

enum {
    MIN_BUCKETS = 4,
    MIN_RISES = 3,
    PARTS = 8,
    FEW_BLOCKS = 64,
    MIN_FLIGHT_MS = 25,
    MAX_FLIGHT_MS = 5000,
};

/* A leak's late slope is at least this share of its average one. A cache that is nearly full falls below it. */
static const double SUSTAINED = 0.3;

const char *const trend_names[] = {"in_flight", "unknown", "levelled", "rising"};

size_t trend_last_busy_bucket(const struct timeline *timeline)
{
    int64_t busiest = 0;
    for (size_t i = 0; i < timeline->count; i++)
        busiest = MAX(busiest, timeline->moments[i].allocations);
    /* Beyond half of the window, the quiet is the process's normal state. */
    size_t last = timeline->count - 1;
    while (last > timeline->count / 2 && timeline->moments[last].allocations <= busiest / 100)
        last--;
    return last;
}

static int64_t lowest(const int64_t *levels, size_t count)
{
    int64_t low = levels[0];
    for (size_t i = 1; i < count; i++)
        low = MIN(low, levels[i]);
    return low;
}

struct shape {
    size_t rises;        /* To a new high. */
    size_t longest_wait; /* Between two of those. */
    int64_t high, deepest_fall;
};

static struct shape measure(const int64_t *levels, size_t count)
{
    struct shape shape = {.high = levels[0]};
    for (size_t i = 1, last_rise = 0; i < count; i++) {
        if (levels[i] > shape.high) {
            shape.rises++;
            shape.longest_wait = MAX(shape.longest_wait, i - last_rise);
            shape.high = levels[i];
            last_rise = i;
        }
        shape.deepest_fall = MAX(shape.deepest_fall, shape.high - levels[i]);
    }
    return shape;
}

/* The late slope of a floor that stands clear of its own noise, or 0. */
static double clean_slope(const int64_t *levels, size_t count)
{
    struct shape shape = measure(levels, count);
    int64_t end = levels[count - 1], total = end - levels[0];
    /* A leak that comes in steps needs a longer look back. */
    size_t late = MIN(MAX(count / 4, shape.longest_wait * 2), count / 2);
    int64_t late_rise = end - levels[count - 1 - late];
    double slope = (double)late_rise / (double)late;
    bool is_clear = late_rise > 2 * shape.deepest_fall && total > 4 * shape.deepest_fall;
    bool is_sustained = slope >= SUSTAINED * (double)total / (double)(count - 1);
    /* A cache whose entries vary in size drifts by a little of its level. */
    bool is_drift = shape.deepest_fall > 0 && total < end / 20;
    return shape.rises >= MIN_RISES && is_clear && is_sustained && !is_drift ? slope : 0;
}

/* The same for a noisy floor, such as a garbage collector's sawtooth: nearly every low must top all before it. */
static double noisy_slope(const int64_t *levels, size_t count)
{
    if (count < (size_t)PARTS * 2)
        return 0;
    int64_t lows[PARTS];
    for (size_t i = 0; i < PARTS; i++)
        lows[i] = lowest(levels + i * count / PARTS, (i + 1) * count / PARTS - i * count / PARTS);
    int64_t end = lows[PARTS - 1];
    bool is_steady = measure(lows, PARTS).rises >= PARTS - 2 && end - lows[0] >= end / 4;
    return is_steady ? clean_slope(lows, PARTS) * PARTS / (double)count : 0;
}

/* The blocks of a stack that frees some come and go by chance, which moves N of them by about the root of N. */
static bool is_beyond_chance(const int64_t *levels, size_t count, int64_t block_size)
{
    int64_t early = levels[count / PARTS];
    double end = (double)levels[count - 1], rise = end - (double)early;
    return measure(levels, count).deepest_fall == 0 || rise > 4 * sqrt(end * (double)block_size);
}

/* Little's law: a block stays for the live bytes divided by the rate at which bytes are freed. */
static bool turns_over_quickly(const struct stack_history *history, const struct timeline *timeline)
{
    double window_ms = (double)(timeline->count * timeline->bucket_ms);
    double flight_ms = MIN(MAX(window_ms / 50, MIN_FLIGHT_MS), MAX_FLIGHT_MS);
    return (double)history->live * window_ms < (double)history->freed * flight_ms;
}

enum trend trend_judge(const struct stack_history *history, const struct timeline *timeline, size_t last_busy_bucket,
                       double *rate)
{
    *rate = 0;
    if (history->live == 0)
        return TREND_IN_FLIGHT;
    /* What a bucket adds shows in the floor of the next. */
    size_t last = MIN(MAX(last_busy_bucket, history->last_active_bucket) + 1, timeline->count - 1), first = 0;
    while (first < last && history->floors[first + 1] == history->floors[0])
        first++;
    const int64_t *levels = history->floors + first;
    size_t count = last - first + 1;
    if (count >= MIN_BUCKETS && is_beyond_chance(levels, count, history->block_size)) {
        double slope = clean_slope(levels, count);
        slope = slope > 0 ? slope : noisy_slope(levels, count);
        *rate = slope * 1000 / (double)timeline->bucket_ms;
        if (slope > 0)
            return TREND_RISING;
    }
    if (timeline->count < MIN_BUCKETS || (count < MIN_BUCKETS && history->floors[0] == 0 && history->freed == 0))
        return TREND_UNKNOWN;

    size_t late = count / 4 + 1;
    int64_t held = lowest(levels + count - late, late);
    bool is_unsteady = held < measure(levels + count - late, late).high / 2;
    bool is_small = history->live / FEW_BLOCKS < history->block_size;
    if (held == 0 || (turns_over_quickly(history, timeline) && (is_small || is_unsteady)))
        return TREND_IN_FLIGHT;
    return TREND_LEVELLED;
}
