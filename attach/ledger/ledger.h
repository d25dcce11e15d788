/*
 * Pairs the frees of one process with its allocations. The recorder and the reader of raw traces both use it, so every
 * kind of trace gives the same figures.
 */
#pragma once

#include "attach/ledger/block_map.h"
#include "attach/ledger/weight.h"

/* All zeroes, with the interval if any, is an empty ledger. block_map_deinit() on its blocks releases it. */
struct ledger {
    uint64_t sample_interval;
    uint64_t random;
    struct block_map blocks;
};

/* The caller keeps one for each thread id. */
struct ledger_thread {
    uint32_t id;
    uint64_t latest_address; /* Of its latest allocation. */
};

/* What a free turned out to be. */
enum pairing {
    PAIRING_ORDINARY,
    PAIRING_TEMPORARY,    /* Of the thread's own latest allocation. */
    PAIRING_OTHER_THREAD, /* Of a block that another thread allocated. */
    PAIRING_OLDER,        /* Of a block from before the recording. */
    PAIRING_UNSAMPLED,    /* Of a block that was not sampled. A few of those pass the target's filter. */
};

static inline struct ledger_thread ledger_thread_for(uint32_t tid)
{
    return (struct ledger_thread){.id = tid & BLOCK_THREAD_MASK};
}

/* What the next allocation stands for. Call it once for each. */
ALWAYS_INLINE struct weight ledger_weigh(struct ledger *ledger, uint64_t address, uint64_t size)
{
    if (LIKELY(!ledger->sample_interval))
        return (struct weight){size, 1};
    /* The address keeps every recording from rounding its counts in the same order. */
    ledger->random += address;
    return weight_of_sample(size, ledger->sample_interval, &ledger->random);
}

/* Returns true, with the block in `missed`, if the address was still live: that block's free was not seen. */
ALWAYS_INLINE bool ledger_allocate(struct ledger *ledger, struct ledger_thread *thread, uint64_t address, uint32_t kind,
                                   uint32_t tick, struct live_block *missed)
{
    thread->latest_address = address;
    return block_map_put(&ledger->blocks, address, (struct live_block){kind, tick, thread->id}, missed);
}

/* Sets `block`, unless the result is PAIRING_OLDER or PAIRING_UNSAMPLED. */
ALWAYS_INLINE enum pairing ledger_free(struct ledger *ledger, const struct ledger_thread *thread, uint64_t address,
                                       struct live_block *block)
{
    if (UNLIKELY(!block_map_take(&ledger->blocks, address, block)))
        return ledger->sample_interval ? PAIRING_UNSAMPLED : PAIRING_OLDER;
    if (block->thread != thread->id)
        return PAIRING_OTHER_THREAD;
    /* Samples do not show what their thread allocated in between. */
    return address == thread->latest_address && !ledger->sample_interval ? PAIRING_TEMPORARY : PAIRING_ORDINARY;
}

static inline bool pairing_found_block(enum pairing pairing)
{
    return pairing < PAIRING_OLDER;
}
