/* Figures over time. A window is split into at most TIME_BUCKETS buckets, whose width doubles as it gets longer. */
#pragma once

#include "attach/base/memory.h"

#include <stdint.h>

enum { TIME_BUCKETS = 128, FIRST_BUCKET_MS = 10 };

/* What one stack did in the bucket that starts `ms` into the window. */
struct point {
    uint64_t ms;
    int64_t allocations, bytes, temporary;
    int64_t live_change;
    int64_t leaked_allocations, leaked_bytes; /* Allocated in this bucket, and leaked at the window's end. */
};

/* In order of time, with no points for buckets where nothing happened. */
typedef ARRAY(struct point) series;

/* Finds or inserts a point. */
struct point *series_at(series *points, uint64_t ms);

/* Adds all but the time. */
void point_add(struct point *sum, const struct point *point);

/* Sorts points of any time, and sums them into buckets of this width. */
void series_coarsen(series *points, uint64_t bucket_ms);

/* The whole heap in one bucket. */
struct moment {
    int64_t live, resident; /* At its end. */
    int64_t peak, allocations, bytes;
};

struct timeline {
    uint64_t bucket_ms;
    size_t count; /* At least 1. */
    struct moment moments[TIME_BUCKETS];
};

/* Doubles the width of the buckets. */
void timeline_coarsen(struct timeline *timeline);

/* Adds quiet buckets up to this many. */
void timeline_extend(struct timeline *timeline, size_t count);

/* Sums two timelines from their starts. The shorter keeps its last state. */
void timeline_merge(struct timeline *timeline, struct timeline other);
