/* Each thread's state. A thread that ends leaves its state, and its place in the channel, to a later one. */
#pragma once

#include "inject/process.h"
#include "track/base/sampler.h"
#include "track/target/buffer.h"
#include "track/target/unwind.h"

struct thread_state {
    _Alignas(2 * CACHE_LINE) _Atomic bool is_busy;
    uint64_t generation;
    struct sampler sampler;
    struct buffer buffer;
    struct unwinder unwinder;
    uint64_t sample_interval;
    uint64_t session_id;
    struct thread_state *for_signals; /* Takes the events of a signal handler that interrupts this one. */
    struct thread_state *next;        /* In the list of all states. */
    uint32_t pid, tid;
    uint32_t slot; /* In the channel. */
};

extern __thread struct thread_state *current_thread __attribute__((tls_model("initial-exec"), visibility("hidden")));

struct thread_state *thread_enter_slowly(void);

/* The state to record an event with, until thread_leave(). NULL when the event is not to be recorded. */
ALWAYS_INLINE struct thread_state *thread_enter(void)
{
    struct thread_state *thread = current_thread;
    if (LIKELY(thread && !atomic_load_explicit(&thread->is_busy, memory_order_relaxed))) {
        /* Set before the generation is read: if recording stops after that, threads_release() keeps our memory. */
        atomic_store_explicit(&thread->is_busy, true, memory_order_relaxed);
        atomic_signal_fence(memory_order_seq_cst);
        if (LIKELY(thread->generation == atomic_load_explicit(&process_page.generation, memory_order_acquire)))
            return thread;
        atomic_store_explicit(&thread->is_busy, false, memory_order_relaxed);
    }
    return thread_enter_slowly();
}

ALWAYS_INLINE void thread_leave(struct thread_state *thread)
{
    atomic_store_explicit(&thread->is_busy, false, memory_order_release);
}

/* While nothing is recorded, a system call might be fatal, so the answer may stay unknown. */
enum memory_probe { MEMORY_IS_READABLE, MEMORY_IS_UNREADABLE, MEMORY_IS_UNKNOWN };
enum memory_probe thread_probe_memory(uintptr_t address);

/* Nothing that the calling thread does is recorded from now on. */
void thread_ignore_self(void);

/* Whether another thread is in the middle of recording an event. */
bool threads_others_are_busy(void);

/* The rest needs process_lock(). */

/* Frees what idle threads hold, after recording has stopped. */
void threads_release(void);
bool threads_use(const struct channel_writer *writer);

/* In a forked child, where only the calling thread is left. */
void threads_forget_others(void);
