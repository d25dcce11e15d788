/* Makes 64-bit keys of compound values. Among a million of them, the odds that any two collide are 1 in 30 million. */
#pragma once

#include <stdint.h>

/* Folds one more value into a key that is 0, or that one of these functions has made. */
static inline uint64_t hash_extend(uint64_t hash, uint64_t value)
{
    unsigned __int128 product = (unsigned __int128)(hash ^ (value ^ 0x2d358dccaa6c78a5)) * 0x8bb84b93962eacc9;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* The same for any two values. The factor makes their order matter. */
static inline uint64_t hash_combine(uint64_t first, uint64_t second)
{
    return hash_extend(first * 0x9e3779b97f4a7c15, second);
}
