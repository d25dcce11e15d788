#include "attach/analysis/series.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct point *series_at(series *points, uint64_t ms)
{
    if (points->count && points->items[points->count - 1].ms == ms)
        return &points->items[points->count - 1];
    size_t low = 0;
    for (size_t high = points->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (points->items[middle].ms < ms)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == points->count || points->items[low].ms != ms) {
        /* Most stacks are active in a bucket or two, so a series starts smaller than other arrays. */
        if (points->count == points->capacity) {
            points->capacity += points->capacity / 2 + 1;
            points->items = xreallocarray(points->items, points->capacity, sizeof *points->items);
        }
        memmove(&points->items[low + 1], &points->items[low], (points->count++ - low) * sizeof *points->items);
        points->items[low] = (struct point){.ms = ms};
    }
    return &points->items[low];
}

void point_add(struct point *sum, const struct point *point)
{
    sum->allocations += point->allocations;
    sum->bytes += point->bytes;
    sum->temporary += point->temporary;
    sum->live_change += point->live_change;
    sum->leaked_allocations += point->leaked_allocations;
    sum->leaked_bytes += point->leaked_bytes;
}

static int compare_points(const void *left, const void *right)
{
    const struct point *a = left, *b = right;
    return (a->ms > b->ms) - (a->ms < b->ms);
}

void series_coarsen(series *points, uint64_t bucket_ms)
{
    if (points->count == 0)
        return;
    qsort(points->items, points->count, sizeof *points->items, compare_points);
    struct point *sum = points->items;
    sum->ms -= sum->ms % bucket_ms;
    for (size_t i = 1; i < points->count; i++) {
        struct point point = points->items[i];
        point.ms -= point.ms % bucket_ms;
        if (point.ms != sum->ms) {
            *++sum = point;
            continue;
        }
        point_add(sum, &point);
    }
    points->count = (size_t)(sum - points->items) + 1;
}

void timeline_coarsen(struct timeline *timeline)
{
    for (size_t i = 0; i < timeline->count; i++) {
        struct moment moment = timeline->moments[i], *sum = &timeline->moments[i / 2];
        if (i % 2) {
            moment.peak = MAX(moment.peak, sum->peak);
            moment.allocations += sum->allocations;
            moment.bytes += sum->bytes;
        }
        *sum = moment;
    }
    timeline->count = (timeline->count + 1) / 2;
    timeline->bucket_ms *= 2;
}

void timeline_extend(struct timeline *timeline, size_t count)
{
    const struct moment *last = &timeline->moments[timeline->count - 1];
    while (timeline->count < count)
        timeline->moments[timeline->count++] =
            (struct moment){.live = last->live, .resident = last->resident, .peak = last->live};
}

void timeline_merge(struct timeline *timeline, struct timeline other)
{
    while (timeline->bucket_ms != other.bucket_ms)
        timeline_coarsen(timeline->bucket_ms < other.bucket_ms ? timeline : &other);
    timeline_extend(timeline, other.count);
    timeline_extend(&other, timeline->count);
    for (size_t i = 0; i < timeline->count; i++) {
        struct moment *sum = &timeline->moments[i];
        sum->live += other.moments[i].live;
        sum->resident += other.moments[i].resident;
        sum->peak += other.moments[i].peak;
        sum->allocations += other.moments[i].allocations;
        sum->bytes += other.moments[i].bytes;
    }
}
