#include "inject/events.h"

#include "inject/enclosure.h"
#include "inject/modules.h"
#include "inject/samples.h"
#include "inject/session.h"
#include "inject/threads.h"

#include <string.h>

enum { MAX_FRAMES_IN_RECORD = CHUNK_WORDS / 4 };

ALWAYS_INLINE uint64_t *write_frames(uint64_t *out, const struct unwind_frame *frames, size_t kept, size_t count)
{
    *out++ = record_word(RECORD_FRAMES, 0, kept << 16 | count);
    for (size_t i = 1; i <= count; i++)
        *out++ = frames[kept + i].ip;
    return out;
}

/* Sends all but the last record's worth of a deep stack. */
__attribute__((noinline)) static bool send_outer_frames(struct thread_state *thread)
{
    struct unwinder *unwinder = &thread->unwinder;
    for (; unwinder->count - unwinder->kept > MAX_FRAMES_IN_RECORD; unwinder->kept += MAX_FRAMES_IN_RECORD) {
        uint64_t *out = event_reserve(thread, 1 + MAX_FRAMES_IN_RECORD);
        if (!out)
            return false;
        buffer_publish(&thread->buffer, write_frames(out, unwinder->frames, unwinder->kept, MAX_FRAMES_IN_RECORD));
    }
    return true;
}

/* Writes a stamp and the stack, and returns room for `words` more, or NULL. */
ALWAYS_INLINE uint64_t *begin_with_stack(struct thread_state *thread, size_t words, uintptr_t ip, uintptr_t sp,
                                         uintptr_t fp)
{
    struct unwinder *unwinder = &thread->unwinder;
    unwinder_walk(unwinder, ip, sp, fp);
    if (UNLIKELY(atomic_load_explicit(&unannounced_modules, memory_order_acquire)))
        modules_announce(&thread->buffer, true);
    if (UNLIKELY(unwinder->count - unwinder->kept > MAX_FRAMES_IN_RECORD) && !send_outer_frames(thread))
        return NULL;
    size_t kept = unwinder->kept, count = unwinder->count - kept;
    uint64_t *out = event_reserve(thread, 1 + count + words);
    return LIKELY(out) ? write_frames(buffer_stamp(&thread->buffer, out), unwinder->frames, kept, count) : NULL;
}

/* A signal handler that interrupts an enclosed call is the program's own code again. */
__attribute__((noinline)) static bool is_in_open_enclosure(uintptr_t ip, uintptr_t sp, uintptr_t fp)
{
    if (!enclosure_is_open())
        return false;
    struct thread_state *thread = (uintptr_t)current_enclosure - sp < SMALLEST_SIGNAL_FRAME ? NULL : thread_enter();
    if (!thread)
        return true;
    struct unwinder *unwinder = &thread->unwinder;
    unwinder_walk(unwinder, ip, sp, fp);
    unwinder_forget_stack(unwinder);
    const struct unwind_frame *frame = &unwinder->frames[unwinder->count];
    while (frame > &unwinder->frames[1] && frame->ip != (uintptr_t)after_enclosure_call &&
           rule_cache_find(frame->ip) != RULE_SIGNAL)
        frame--;
    bool is_inside = frame->ip == (uintptr_t)after_enclosure_call || frame->ip == CUT_STACK_IP;
    thread_leave(thread);
    return is_inside;
}

ALWAYS_INLINE bool is_enclosed(uintptr_t ip, uintptr_t sp, uintptr_t fp)
{
    return UNLIKELY(current_enclosure) && is_in_open_enclosure(ip, sp, fp);
}

/* It is no event of the trace, but tells the recorder which of a pool's pieces go when it is freed. */
__attribute__((noinline)) static uintptr_t send_slab(uintptr_t block, size_t size, enum call call)
{
    struct thread_state *thread = session.settings.follows_slabs && call != CALL_POOL ? thread_enter() : NULL;
    if (!thread)
        return block;
    uint64_t *out = event_reserve(thread, 2);
    if (out) {
        out = buffer_stamp(&thread->buffer, out);
        out[0] = record_word(RECORD_SLAB, call, block);
        out[1] = size;
        buffer_publish(&thread->buffer, out + 2);
    }
    thread_leave(thread);
    return block;
}

uintptr_t event_allocate(uintptr_t block, size_t size, enum call call, uintptr_t ip, uintptr_t sp, uintptr_t fp)
{
    if (is_enclosed(ip, sp, fp))
        return send_slab(block, size ? size : 1, call);
    struct thread_state *thread = thread_enter();
    if (UNLIKELY(!thread))
        return block;
    uint64_t *out = begin_with_stack(thread, 2, ip, sp, fp);
    if (LIKELY(out)) {
        out[0] = record_word(RECORD_ALLOCATE, call, block);
        out[1] = size;
        buffer_publish(&thread->buffer, out + 2);
    }
    thread_leave(thread);
    return block;
}

bool event_is_sample(size_t size)
{
    struct thread_state *thread = thread_enter();
    if (!thread)
        return false;
    bool is_sample = true;
    if (!thread->sample_interval || thread != current_thread) {
        thread->sample_interval = session.settings.sample_interval;
        sampler_draw(&thread->sampler, thread->sample_interval);
        is_sample = !sampler_skips(&thread->sampler, size);
    }
    if (is_sample)
        sampler_draw(&current_thread->sampler, thread->sample_interval);
    if (!channel_is_read(thread->buffer.channel))
        session_notice_refusal(thread->buffer.writer);
    thread_leave(thread);
    return is_sample;
}

void event_allocate_sample(uintptr_t block, size_t size, enum call call, uintptr_t ip, uintptr_t sp, uintptr_t fp)
{
    if (!is_enclosed(ip, sp, fp)) {
        samples_add(block | (call == CALL_POOL ? POOL_ADDRESS_BIT : 0));
        event_allocate(block, size, call, ip, sp, fp);
    }
}

bool event_begin_release(uintptr_t address, size_t length, enum call call)
{
    struct thread_state *thread = enclosure_has_block(address) ? NULL : thread_enter();
    if (UNLIKELY(!thread))
        return false;
    /* With room for the outcome too, so that it cannot be dropped alone. */
    uint64_t *out = event_reserve(thread, 3);
    if (LIKELY(out)) {
        out = buffer_stamp(&thread->buffer, out);
        out[0] = record_word(RECORD_RELEASING, call, address);
        out[1] = !length && current_enclosure ? LENGTH_IN_ENCLOSURE : length;
        buffer_publish(&thread->buffer, out + 2);
    }
    thread_leave(thread);
    return out != NULL;
}

void event_end_release(uintptr_t address, enum call call, bool released)
{
    struct thread_state *thread = thread_enter();
    if (UNLIKELY(!thread))
        return;
    /* It needs no stamp, since it only has to follow this thread's own RECORD_RELEASING. */
    uint64_t *out = buffer_reserve(&thread->buffer, 1);
    if (LIKELY(out)) {
        out[0] = record_word(released ? RECORD_RELEASED : RECORD_KEPT, call, address);
        buffer_publish(&thread->buffer, out + 1);
    } else {
        session_notice_refusal(thread->buffer.writer);
    }
    thread_leave(thread);
}

void event_map(uintptr_t address, size_t length, uint32_t protection, uint32_t flags, enum call call,
               struct registers caller)
{
    struct thread_state *thread = is_enclosed(caller.ip, caller.sp, caller.fp) ? NULL : thread_enter();
    if (!thread)
        return;
    uint64_t *out = begin_with_stack(thread, 3, caller.ip, caller.sp, caller.fp);
    if (out) {
        out[0] = record_word(RECORD_MAP, call, address);
        out[1] = length;
        out[2] = (uint64_t)flags << 32 | protection;
        buffer_publish(&thread->buffer, out + 3);
    }
    thread_leave(thread);
}

void event_mark(const char *label)
{
    size_t length = strnlen(label, MAX_MARK_LENGTH);
    struct thread_state *thread = thread_enter();
    if (!thread)
        return;
    uint64_t *out = event_reserve(thread, 1 + words_for(length));
    if (out) {
        out = buffer_stamp(&thread->buffer, out);
        out[0] = record_word(RECORD_MARK, 0, length);
        memcpy(out + 1, label, length);
        buffer_publish(&thread->buffer, out + 1 + words_for(length));
        channel_wake_recorder(thread->buffer.channel);
    }
    thread_leave(thread);
}
