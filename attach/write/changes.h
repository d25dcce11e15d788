/* A summary's account of one tick: what changed for each stack, before and after the tick's highest live total. */
#pragma once

#include "attach/base/memory.h"
#include "attach/ledger/weight.h"
#include "track/base/table.h"
#include "track/format/trace_lines.h"

/* What happened to a set of blocks. */
struct block_sums {
    uint64_t allocations, bytes, frees, freed, temporary, missed;
    struct sample_variance allocated_variance, freed_variance;
};

struct change_origin {
    uint32_t node, thread, tick;
    bool is_large; /* Large blocks have lines of their own, so that a reader can tell the bytes in small ones. */
};

/* All zeroes is an empty account. */
struct changes {
    struct table index;
    ARRAY(struct change_entry) entries;
    uint64_t peak_number; /* Counts the times that the peak has risen. */
};

void changes_deinit(struct changes *changes);

/* Where to add a change. Call changes_notice_peak() after one that raises the tick's highest total. */
struct block_sums *changes_for(struct changes *changes, struct change_origin origin);

static inline void changes_notice_peak(struct changes *changes)
{
    changes->peak_number++;
}

/* Writes the tick's batches, and begins the next tick. */
void changes_write(struct changes *changes, struct fd_writer *out, uint32_t tick, bool is_sampled);
