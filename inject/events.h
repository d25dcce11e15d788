/* Writes events to the calling thread's buffer. Publish a release before it happens, and an allocation after. */
#pragma once

#include "inject/enclosure.h"
#include "inject/session.h"
#include "inject/threads.h"
#include "track/format/call.h"

/* The caller's registers come one by one, so that they stay in registers. It returns the block, so a hook can end in
 * it. */
uintptr_t event_allocate(uintptr_t block, size_t size, enum call call, uintptr_t ip, uintptr_t sp, uintptr_t fp);

/* For a size that has used up the thread's distance to its next sample, or finds that there is none yet. */
bool event_is_sample(size_t size);
void event_allocate_sample(uintptr_t block, size_t size, enum call call, uintptr_t ip, uintptr_t sp, uintptr_t fp);

/* Around a call that may release a block (with a length of 0) or a mapping. The first says whether it was recorded. */
bool event_begin_release(uintptr_t address, size_t length, enum call call);
void event_end_release(uintptr_t address, enum call call, bool released);

void event_map(uintptr_t address, size_t length, uint32_t protection, uint32_t flags, enum call call,
               struct registers caller);
void event_mark(const char *label);

/* Room for a stamp and `words` more, or NULL. */
ALWAYS_INLINE uint64_t *event_reserve(struct thread_state *thread, size_t words)
{
    uint64_t *out = buffer_reserve(&thread->buffer, STAMP_WORDS + words);
    if (UNLIKELY(!out)) {
        /* The recorder may now lack frames that the next stack would build on. */
        unwinder_forget_stack(&thread->unwinder);
        session_notice_refusal(thread->buffer.writer);
    }
    return out;
}

/* It is so short that a call would add a good part to it. */
ALWAYS_INLINE void event_free(uintptr_t block, enum call call)
{
    struct thread_state *thread = enclosure_has_block(block) ? NULL : thread_enter();
    if (UNLIKELY(!thread))
        return;
    uint64_t *out = event_reserve(thread, 1);
    if (LIKELY(out)) {
        out = buffer_stamp(&thread->buffer, out);
        out[0] = record_word(RECORD_FREE, call, block);
        buffer_publish(&thread->buffer, out + 1);
    }
    thread_leave(thread);
}
