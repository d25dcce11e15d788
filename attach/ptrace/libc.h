/* All that borrowing a thread needs to know about the process's C library. glibc/ implements it. */
#pragma once

#include "attach/process/program.h"
#include "attach/ptrace/tracee.h"

#include <sys/syscall.h>

/* Addresses in the process. */
struct libc {
    struct cpu_gadgets gadgets;
    uint64_t syscall, raise, errno_location, register_atfork;
    uint64_t copy_words; /* Like memcpy, with the size counted in units of 4 bytes. */

    uint64_t dlopen, dlopen_flags;
    uint64_t dlerror;                  /* 0 if that dlopen leaves the pending message alone. */
    uint64_t dlerror_state_from_errno; /* Both are thread-local, a fixed distance apart. */

    /* The loader's recursive mutexes: one for all of dlopen and dlclose, one for its list and dl_iterate_phdr. */
    uint64_t load_lock, list_lock;
    uint64_t timedlock, unlock; /* For those mutexes. 0 in a program that cannot have threads. */

    /* These take and drop a lock that fork takes after running the fork handlers, and before libc's malloc's locks. */
    uint64_t lock_out_forks, let_forks_in;

    /* For the implementation alone. */
    uint64_t namespace_count;
    uint64_t debug; /* The loader's struct r_debug, or 0 if the executable has a copy that may be the live one. */
};

bool libc_init(struct libc *libc, const struct program *program, struct error *error);

/* The system calls of dlopen, and of the malloc that it calls. */
#define LIBC_LOADING_SYSCALLS                                                                                 \
    SYS_openat, SYS_read, SYS_pread64, SYS_fstat, SYS_newfstatat, SYS_mmap, SYS_mprotect, SYS_close, SYS_brk, \
        SYS_getrandom, SYS_sched_getaffinity

/* A thread in setuid sends this to all others and waits for them, while it holds a lock that dlopen needs. */
enum { LIBC_SETUID_SIGNAL = 33 };

/* The thread's id as libc has recorded it, which is the one in its own pid namespace. */
bool libc_read_thread_id(const struct tracee *tracee, pid_t *id);

struct libc_stack {
    uint64_t start, guard_end, end;
};

/* The stack that libc gave the thread when it created it. Fails for the main thread. */
bool libc_find_thread_stack(const struct tracee *tracee, struct libc_stack *stack);

/* What it means for an injection that a thread is inside a function. */
enum libc_function_kind {
    FUNCTION_HARMLESS,
    FUNCTION_ALLOCATES,
    FUNCTION_HOLDS_LOCK,
    FUNCTION_TAKES_FORK_LOCK, /* That of `lock_out_forks`, which is recursive. */
    FUNCTION_ENTERS_LOADER,   /* It takes the load lock first, so libc_is_changing_loader() can tell. */
};

enum libc_function_kind libc_classify_function(const char *name);

/* Whether a thread that sleeps on a futex inside this function waits for a lock, and not for work. */
bool libc_function_waits_for_lock(const char *name);

/* Whether the loader's state may be half-changed by this thread, whose recorded id is `own_id`. */
bool libc_is_changing_loader(const struct libc *libc, const struct program *program, const struct tracee *tracee,
                             pid_t own_id, bool will_load);

/*
 * Whether a frame of libc's allocator, `depth` frames from the top, is one in which it holds no lock after all. `name`
 * is NULL for a function that is not exported.
 */
bool libc_allocator_is_unlocked(const cpu_registers *registers, const char *name, size_t depth);
