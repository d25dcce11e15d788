/*
 * The kinds of allocation: a size, from a stack, on a thread. Kinds with no live block are dropped from time to time,
 * so a program that uses ever new sizes costs no more memory for it.
 */
#pragma once

#include "attach/base/memory.h"
#include "attach/write/changes.h"

struct kind {
    uint64_t bytes, count; /* What one block stands for. Unless it is a sample: its size, and 1. */
    uint64_t allocations, frees;
    uint32_t node, thread; /* The node is 0 in an unused place. */
    uint32_t next_age;     /* For event_lines_write(). */
    char number[11];       /* As the trace writes it. */
    uint8_t number_length;
    uint64_t key;
};

/* All zeroes is an empty set. */
struct kinds {
    struct table index;
    ARRAY(struct kind) all;
    ARRAY(uint32_t) unused;
    size_t next_sweep;
    uint64_t defined;
    struct table dropped_index;
    ARRAY(struct dropped_totals) dropped; /* What the dropped kinds of each stack added up to. */
};

void kinds_deinit(struct kinds *kinds);

static inline uint64_t kind_key(uint32_t node, uint32_t thread, uint64_t size, uint64_t count)
{
    return hash_combine(hash_combine(0, (uint64_t)thread << 32 | node) + (count << 56), size) | 1;
}

static inline bool kinds_need_sweep(const struct kinds *kinds)
{
    enum { FIRST_SWEEP = 1 << 17 };
    return kinds->index.count >= FIRST_SWEEP + kinds->next_sweep;
}

/* Drops the kinds that have no live block. */
void kinds_sweep(struct kinds *kinds);

/* Gives the kind its number, and returns its place in `all`. */
uint32_t kinds_add(struct kinds *kinds, struct kind kind);

/* Writes all that each stack has allocated and freed so far, as #d lines. */
void kinds_write_totals(struct kinds *kinds, struct fd_writer *out, const uint32_t *node_numbers);
