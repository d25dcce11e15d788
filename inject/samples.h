/* The addresses of the live sampled blocks, so that only their frees are sent to the recorder. Takes no lock. */
#pragma once

#include "track/channel/channel.h"

enum { SAMPLE_FILTER_BITS = 18 };

/* How many samples have each hash. */
extern _Atomic uint8_t sample_filter[1 << SAMPLE_FILTER_BITS] __attribute__((visibility("hidden")));

/* Neighbouring blocks share a cache line of the filter, so that it takes little of the program's cache. */
ALWAYS_INLINE size_t sample_hash(uintptr_t address)
{
    enum { GRANULE_BITS = 9 };
    return (address >> GRANULE_BITS ^ address >> (GRANULE_BITS + SAMPLE_FILTER_BITS)) % (1 << SAMPLE_FILTER_BITS);
}

ALWAYS_INLINE bool samples_may_hold(uintptr_t address)
{
    return atomic_load_explicit(&sample_filter[sample_hash(address)], memory_order_relaxed);
}

/* Both need process_lock(). */
bool samples_init(struct own_range *memory);
void samples_clear(void);

void samples_add(uintptr_t address);

/* Returns whether the block was a sample. Where the set has overflowed the answer is yes, which is always safe. */
bool samples_remove(uintptr_t address);
