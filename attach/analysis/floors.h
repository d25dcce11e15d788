/* The lowest live bytes of a site in each time bucket. What is merely in flight does not raise a floor. */
#pragma once

#include "attach/analysis/series.h"

/* Holds until the next step. The last may lie one bucket ahead of the present. */
struct step {
    uint64_t bucket : 9;
    uint64_t level : 55;
};

/* All zeroes is a floor of 0 throughout. Only changes are kept, so most sites need no memory here. */
struct floors {
    struct step *steps;
    uint16_t count, capacity;
};

/* The memory that the next observation needs. */
static inline const void *floors_end(const struct floors *floors)
{
    return floors->count ? &floors->steps[floors->count - 1] : NULL;
}

/* The site has held `live` bytes since a moment in this bucket, which is no earlier than the last one given. */
void floors_observe(struct floors *floors, size_t bucket, int64_t live);

/* Sets the level that the window starts with. */
void floors_start(struct floors *floors, int64_t live);

/* Follows timeline_coarsen(). */
void floors_coarsen(struct floors *floors);

/* Adds the floor of each of the first `count` buckets to `sums`. */
void floors_add_to(const struct floors *floors, int64_t *sums, size_t count);

void floors_deinit(struct floors *floors);
