/*
 * Runs system calls and functions on a stopped thread.
 *
 * The thread is never more than one return away from a chain of signal frames. Each but the last runs a clean-up that
 * was deferred, and the last restores the thread. Normally we catch it on its way into that chain and do the same
 * work ourselves. If heapattach dies at any step, the thread goes through the chain alone.
 */
#pragma once

#include "attach/ptrace/filters.h"
#include "attach/ptrace/libc.h"
#include "attach/ptrace/tracee.h"

/* The arguments of a call, of which those left out are 0. */
#define ARGUMENTS(...) ((const uint64_t[CPU_ARGUMENTS]){__VA_ARGS__})

enum { REMOTE_MOST_CLEANUPS = 10, REMOTE_SCRATCH_SIZE = 4096 };

struct remote_cleanup {
    uint64_t function, arguments[CPU_ARGUMENTS];
};

struct remote {
    struct tracee *tracee;
    const struct libc *libc;
    const struct filters *filters;
    uint64_t errno_address;

    /* The first system call that was failed with EPERM, because the thread's filter would have killed it. */
    bool has_withheld_call;
    struct error withheld_call;

    /* Once this is set, the thread is out of our hands and every call fails. */
    enum { REMOTE_IN_HAND, REMOTE_GONE, REMOTE_LEFT_ALONE } state;

    cpu_registers original;
    struct cpu_vectors vectors;
    uint64_t original_mask, blocking_mask;
    int marker;          /* A signal that the program ignores, which can mark the end of a call. 0 if there is none. */
    bool at_frame;       /* Stopped as it enters rt_sigreturn. */
    bool lost_deadline;  /* The kernel has forgotten when the thread's sleep ends. */
    uint64_t last_frame; /* The frames of the clean-ups lie below it. */
    struct remote_cleanup cleanups[REMOTE_MOST_CLEANUPS];
    size_t cleanup_count;

    uint64_t workspace;
    size_t workspace_size;
    unsigned char workspace_contents[sizeof(struct cpu_vectors) + 8192];

    uint64_t call_frame, scratch, scratch_end; /* In a mapping of our own, above the stack that calls run on. */
};

/* Takes the thread over. Fails, having changed nothing, if its stack has no room. */
bool remote_begin(struct remote *remote, struct tracee *tracee, const struct libc *libc, const struct maps *maps,
                  const struct filters *filters);

/* Runs the clean-ups and restores the thread, which is then ready for tracee_release(). */
void remote_end(struct remote *remote);

/* Needed before any call of a function. Maps a stack and scratch memory, and has errno restored at the end. */
bool remote_prepare_calls(struct remote *remote, size_t extra_scratch, struct error *error);

/* Returns the kernel's result, which is a negative errno on failure. */
long remote_syscall(struct remote *remote, long number, const uint64_t *arguments);

/* Returns the low 32 bits of the function's result, or -ESRCH when the thread is out of our hands. */
int32_t remote_call(struct remote *remote, uint64_t function, const uint64_t *arguments);

/* The same, without a stop at each system call where that can be done. Not for a function that may sleep. */
int32_t remote_call_untraced(struct remote *remote, uint64_t function, const uint64_t *arguments);

/*
 * Calls a function that begins by taking a lock which lies in `owner`, and has no timeout. Fails, with nothing done,
 * if the lock stays taken for `patience`, which is under a second. Otherwise `unlock`, unless it is 0, has become a
 * clean-up.
 */
bool remote_try_locking_call(struct remote *remote, const struct mapped_object *owner, uint64_t function,
                             const uint64_t *arguments, uint64_t unlock, uint64_t patience);

/* Copies data to the scratch memory and returns its address there. */
uint64_t remote_copy(struct remote *remote, const void *data, size_t size);

/*
 * These add a clean-up, which takes effect with the next call. It runs with little stack. The last one added runs
 * first, at the end or when remote_clean_up() brings the count back to what it was.
 */
void remote_defer(struct remote *remote, uint64_t function, const uint64_t *arguments);
void remote_defer_syscall(struct remote *remote, long number, uint64_t first, uint64_t second);
void remote_defer_restoring(struct remote *remote, uint64_t address, size_t size); /* Of 4 or 8 bytes. */
void remote_clean_up(struct remote *remote, size_t count);
