/* What one sampled block stands for, and how unsure that is. */
#pragma once

#include "track/base/sampler.h"

#include <math.h>

struct weight {
    uint64_t bytes, count;
};

/*
 * Of an estimated count, and of estimated bytes in units of the sampling interval. Blocks are sampled independently, so
 * the variance of any set of them is the sum of their own. Each block's is a whole number, which keeps sums exact.
 */
struct sample_variance {
    double count, bytes;
};

/*
 * The bytes in small blocks, where a larger block counts as a small one of the greatest size. An allocator can keep as
 * much again in holes and in threads' caches. It gives a large block back, or keeps it, as a whole.
 */
static inline uint64_t weight_in_small_blocks(struct weight weight)
{
    enum { LARGEST_SMALL_BLOCK = 256 << 10 };
    return weight.bytes / LARGEST_SMALL_BLOCK < weight.count ? weight.bytes : weight.count * LARGEST_SMALL_BLOCK;
}

static inline bool weight_is_of_large_blocks(struct weight weight)
{
    return weight_in_small_blocks(weight) < weight.bytes;
}

/* The inverse of its chance to be sampled. */
static inline double weight_factor(uint64_t size, uint64_t interval)
{
    return -1 / expm1(-((double)size + 1) / (double)interval);
}

static inline uint64_t weight_bytes(uint64_t size, uint64_t interval)
{
    return (uint64_t)((double)size * weight_factor(size, interval) + 0.5);
}

/* The count is rounded at random, which keeps sums of counts unbiased. It fits 32 bits. */
static inline struct weight weight_of_sample(uint64_t size, uint64_t interval, uint64_t *random)
{
    double fraction = (double)(random_next(random) >> 11) * 0x1p-53;
    return (struct weight){weight_bytes(size, interval),
                           (uint64_t)fmin(weight_factor(size, interval) + fraction, UINT32_MAX)};
}

/* For a true value T that a sample estimates as E, E * (E - T) estimates the variance without bias. */
static inline struct sample_variance weight_variance(struct weight weight, uint64_t size, uint64_t interval)
{
    if (!interval)
        return (struct sample_variance){0};
    double count = (double)weight.count, bytes = (double)weight.bytes;
    return (struct sample_variance){count * (count - 1),
                                    ceil(bytes * fmax(bytes - (double)size, 0) / (double)interval)};
}

/* Adds `part` this many times, which may be negative. */
static inline void sample_variance_add(struct sample_variance *sum, struct sample_variance part, double times)
{
    sum->count += part.count * times;
    sum->bytes += part.bytes * times;
}
