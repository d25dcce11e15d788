/*
 * Poisson sampling by bytes. A block counts as one byte more than its size, so that an empty one can be sampled too.
 * It is sampled with the probability 1 - exp(-(size + 1) / interval), whatever was allocated before it.
 */
#pragma once

#include "track/base/system.h"

struct sampler {
    uint64_t bytes_left;
    uint64_t random;
};

/* Counts a block. If this returns false it may be a sample, and sampler_draw() must follow. */
ALWAYS_INLINE bool sampler_skips(struct sampler *sampler, uint64_t size)
{
    if (UNLIKELY(sampler->bytes_left <= size))
        return false;
    sampler->bytes_left -= size + 1;
    return true;
}

/* Chooses the distance to the next sample. */
void sampler_draw(struct sampler *sampler, uint64_t interval);

/* Advances a generator, for which any seed will do. */
uint64_t random_next(uint64_t *state);
