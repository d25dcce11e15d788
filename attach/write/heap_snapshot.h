/* A copy of what the recording has counted for each stack, which another thread can turn into a report. */
#pragma once

#include "attach/base/memory.h"
#include "attach/write/address_writer.h"
#include "attach/write/changes.h"

#include <stdlib.h>

/* Addresses and nodes are numbered from 1, as in the trace. */
struct written_node {
    uint32_t address, parent;
};

/* All that one stack has done since the recording began. Temporary blocks are not counted. */
struct stack_totals {
    uint32_t node;
    struct block_sums sums;
};

typedef ARRAY(struct stack_totals) stack_totals_list;

/* The live blocks at one moment. */
struct live_heap {
    uint64_t bytes, blocks;
    struct sample_variance variance;
};

/* All zeroes is an empty one. It is filled again and again, and then only gets the addresses and nodes that are new. */
struct heap_snapshot {
    ARRAY(struct code_address) addresses;
    ARRAY(struct written_node) nodes;
    stack_totals_list stacks;
    struct live_heap peak;
};

static inline void heap_snapshot_deinit(struct heap_snapshot *snapshot)
{
    free(snapshot->addresses.items);
    free(snapshot->nodes.items);
    free(snapshot->stacks.items);
}
