/* What the library knows of the process as a whole, and its one lock. */
#pragma once

#include "track/base/system.h"

enum process_phase {
    PROCESS_IS_NEW, /* A forked child that has not noticed yet, or a process that has just loaded the library. */
    PROCESS_IS_SETTING_UP,
    PROCESS_IS_TURNING_OFF, /* A child that is not recorded is turning off the hooks that it inherited. */
    PROCESS_IS_TURNED_OFF,
    PROCESS_IS_SET_UP,
};

#pragma GCC visibility push(hidden)

/* The state that a forked child must not inherit. The kernel clears it there, even after a raw clone. */
extern struct process_page {
    /* 0 while nothing is recorded. Any change makes each thread refresh its state before its next event. */
    _Alignas(PAGE_BYTES) _Atomic uint64_t generation;
    _Atomic uint32_t phase;
    _Alignas(2 * CACHE_LINE) _Atomic uint32_t lock;
    _Atomic int32_t threads_in_calls;    /* Between process_begin_calls() and process_end_calls(). */
    _Atomic int32_t threads_in_exit;     /* These use the channel without a thread's state. */
    _Atomic int32_t threads_turning_off; /* These are turning the hooks off without the lock. */
    _Atomic bool has_writer;             /* The library is recording alone. */
} process_page;

/* The process is entering a sandbox, or is in one. Its children inherit both that and this. */
extern _Atomic bool process_is_confined;

/* Set once it has called vfork or clone: from then on, the caller of a hook may be a child that shares its memory. */
extern _Atomic bool process_may_share_memory;

#pragma GCC visibility pop

/*
 * Around system calls outside an event, so that a sandbox is not set up in the middle of them. The first fails in a
 * confined process.
 */
bool process_begin_calls(void);
void process_end_calls(void);

/* The second takes what the first returns. In a confined process they do nothing. */
uint64_t process_block_signals(void);
void process_restore_signals(uint64_t signal_mask);

/* The holder has all signals blocked, and never calls the program or takes the loader's locks. */
uint64_t process_lock(void);
void process_unlock(uint64_t signal_mask);
bool process_is_locked(void);

/* With the lock held. */
void process_start_generation(void);
void process_renew_generation(void);
