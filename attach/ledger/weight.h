/* What one sampled block stands for. */
#pragma once

#include "track/sampler.h"

#include <math.h>

struct weight {
    uint64_t bytes, count;
};

/* The inverse of its chance to be sampled. */
static inline double weight_factor(uint64_t size, uint64_t interval)
{
    return -1 / expm1(-((double)size + 1) / (double)interval);
}

static inline uint64_t weight_bytes(uint64_t size, uint64_t interval)
{
    return (uint64_t)((double)size * weight_factor(size, interval) + 0.5);
}

/* The count is rounded at random, which keeps sums of counts unbiased. */
static inline struct weight weight_of_sample(uint64_t size, uint64_t interval, uint64_t *random)
{
    double weight = weight_factor(size, interval);
    double fraction = (double)(random_next(random) >> 11) * 0x1p-53;
    return (struct weight){(uint64_t)((double)size * weight + 0.5), (uint64_t)(weight + fraction)};
}
