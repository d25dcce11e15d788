/* Numbers distinct 64-bit keys from 0, in the order they are first seen, so that values can live in plain arrays.
 * It costs about 14 bytes a key, where uthash costs 56. */
#pragma once

#include "attach/base/memory.h"

#include <stdbool.h>
#include <stdint.h>

/* All zeroes is an empty one. */
struct index {
    ARRAY(uint64_t) keys;
    uint32_t *slots; /* A key's number plus one. */
    size_t slot_count;
};

/* Sets `number`, and returns whether the key is new. */
bool index_add(struct index *index, uint64_t key, uint32_t *number);
bool index_find(const struct index *index, uint64_t key, uint32_t *number);
void index_deinit(struct index *index);

/* Keys for compound values. Among a million of them, the odds that any two collide are 1 in 30 million. */
static inline uint64_t key_combine(uint64_t key, uint64_t value)
{
    key = (key * 0x9e3779b97f4a7c15 + 1) ^ value;
    key = (key ^ key >> 32) * 0xd6e8feb86659fd93;
    key = (key ^ key >> 32) * 0xd6e8feb86659fd93;
    return key ^ key >> 32;
}

uint64_t key_of_text(const char *text);
