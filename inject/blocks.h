/* Decides which of a block's events are recorded: none that an allocator makes itself, and when sampling, few. */
#pragma once

#include "inject/bindings.h"
#include "inject/enclosure.h"
#include "inject/events.h"
#include "inject/register_keeping.h"
#include "inject/samples.h"
#include "inject/threads.h"

ALWAYS_INLINE bool block_is_skipped(size_t size)
{
    return current_thread && sampler_skips(&current_thread->sampler, size);
}

/* These return the block. A sample that falls on an allocator's own call is thrown away, which does not change any
 * other block's chance. */
ALWAYS_INLINE uintptr_t block_record_sample(uintptr_t block, size_t size, enum call call, struct registers caller)
{
    if (block && !is_allocator_code(caller.ip))
        event_allocate_sample(block, size, call, caller.ip, caller.sp, caller.fp);
    return block;
}

ALWAYS_INLINE uintptr_t block_allocated(uintptr_t block, size_t size, enum call call, struct registers caller,
                                        bool sampling)
{
    if (UNLIKELY(!block))
        return block;
    if (sampling)
        return LIKELY(block_is_skipped(size)) || !event_is_sample(size)
                   ? block
                   : block_record_sample(block, size, call, caller);
    return UNLIKELY(is_allocator_code(caller.ip)) ? block
                                                  : event_allocate(block, size, call, caller.ip, caller.sp, caller.fp);
}

/* Whether a block's release must be recorded. When sampling, the block is no sample after this. */
ALWAYS_INLINE bool block_give_up(uintptr_t block, uintptr_t caller_ip, bool sampling)
{
    if (sampling && LIKELY(!samples_may_hold(block)))
        return false;
    /* A pool's function may end in a jump to free, for another block than its own. Its enclosure tells which. */
    bool is_from_program = LIKELY(!is_allocator_code(caller_ip)) ||
                           (caller_ip == (uintptr_t)after_call_with_registers && current_enclosure);
    return block && is_from_program && (!sampling || samples_remove(block));
}

/* The same for a pool's block, with the recording. */
ALWAYS_INLINE void block_return_to_pool(uintptr_t block, uintptr_t caller_ip, bool sampling)
{
    if (block && block_give_up(block | POOL_ADDRESS_BIT, caller_ip, sampling))
        event_free(block, CALL_POOL);
}
