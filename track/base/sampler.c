#include "track/base/sampler.h"

#include "track/base/table.h"

uint64_t random_next(uint64_t *state)
{
    *state += 0x9e3779b97f4a7c15;
    return hash_combine(0, hash_combine(0, *state));
}

/* -log2(value / 2^64) with 32 fractional bits. Integers only: the program's floating-point state is not ours. */
static uint64_t negative_log2(uint64_t value)
{
    int zeros = __builtin_clzll(value);
    uint64_t mantissa = value << zeros >> 32, fraction = 0;
    for (int bit = 0; bit < 32; bit++) {
        uint64_t square = mantissa * mantissa, carry = square >> 63;
        fraction = fraction << 1 | carry;
        mantissa = square >> (31 + carry);
    }
    return ((uint64_t)(zeros + 1) << 32) - fraction;
}

void sampler_draw(struct sampler *sampler, uint64_t interval)
{
    const uint64_t ln2 = 0xb17217f8; /* With 32 fractional bits. */
    unsigned __int128 exponential = (unsigned __int128)negative_log2(random_next(&sampler->random) | 1) * ln2 >> 32;
    sampler->bytes_left = (uint64_t)(exponential * interval >> 32);
}
