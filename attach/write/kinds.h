/*
 * The kinds of allocation: a size, from a stack, on a thread. Kinds with no live block are dropped from time to time,
 * so a program that uses ever new sizes costs no more memory for it.
 */
#pragma once

#include "attach/write/heap_snapshot.h"

struct kind {
    uint64_t allocations, frees;
    uint64_t bytes; /* What one block stands for. Unless it is a sample: its size, and 1. */
    uint32_t count;
    uint32_t node, thread; /* The node is 0 in an unused place. */
    uint32_t next_age;     /* For event_lines_write(). */
    char number[11];       /* As the trace writes it. */
    uint8_t number_length;
    uint32_t stack; /* Its place in `stacks`. */
    uint64_t size, key;
};

/* All zeroes, with the interval if any, is an empty set. */
struct kinds {
    struct table index;
    ARRAY(struct kind) all;
    ARRAY(uint32_t) unused;
    size_t next_sweep;
    uint64_t defined;
    uint64_t sample_interval;
    ARRAY(uint32_t) stack_of_node; /* Its place in `stacks` plus one, or 0. */
    stack_totals_list stacks;      /* The missed frees of each, and what its dropped kinds added up to. */
};

void kinds_deinit(struct kinds *kinds);

/* Samples of one size have one of two neighbouring counts, so a few bits tell those apart. */
static inline uint64_t kind_key(uint32_t node, uint32_t thread, uint64_t size, uint64_t count)
{
    return hash_combine((uint64_t)thread << 32 | node, size + (count << 56)) | 1;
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

/* Replaces the list's contents with all that each stack has allocated and freed so far. */
void kinds_sum_stacks(const struct kinds *kinds, stack_totals_list *stacks);

static inline struct sample_variance kind_variance(const struct kinds *kinds, const struct kind *kind)
{
    return weight_variance((struct weight){kind->bytes, kind->count}, kind->size, kinds->sample_interval);
}
