/* Tells a leak from a cache and from requests in flight, by how a stack's floor moves. */
#pragma once

#include "attach/analysis/series.h"

/* In rising order of concern. */
enum trend { TREND_IN_FLIGHT, TREND_UNKNOWN, TREND_LEVELLED, TREND_RISING };

/* As JSON spells them. */
extern const char *const trend_names[TREND_RISING + 1];

/* One stack over one window. */
struct stack_history {
    int64_t floors[TIME_BUCKETS];
    size_t last_active_bucket;
    int64_t live, freed; /* Bytes at the window's end, and during it. */
    int64_t block_size;  /* On average. */
};

/* The last bucket in which the process was at work. A quiet tail says nothing about a leak. */
size_t trend_last_busy_bucket(const struct timeline *timeline);

/* Sets `rate` to the floor's recent slope in bytes a second if it is rising, else to 0. */
enum trend trend_judge(const struct stack_history *history, const struct timeline *timeline, size_t last_busy_bucket,
                       double *rate);
