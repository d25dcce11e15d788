/* The functions and the private state of a process's glibc that an injection relies on. */
#pragma once

#include "attach/process/program.h"
#include "attach/ptrace/cpu.h"

/* Addresses in the process. */
struct glibc {
    struct cpu_gadgets gadgets;
    uint64_t syscall, raise, wmemcpy, errno_location;

    /* Before 2.34 this is libc's own entry to the loader, which leaves dlerror alone. Then `dlerror` is 0. */
    uint64_t dlopen, dlerror;
    uint64_t dlopen_flags;
    uint64_t dlerror_state_from_errno; /* Both are thread-local, a fixed distance apart. */

    /* The loader's recursive mutexes: one for all of dlopen and dlclose, one for its list and dl_iterate_phdr. */
    uint64_t load_lock, list_lock;
    uint64_t namespace_count;
    uint64_t debug; /* Its struct r_debug, or 0 if the executable has a copy that may be the live one. */

    uint64_t lock_stream_list, unlock_stream_list, register_atfork;

    uint64_t timedlock, unlock; /* 0 in a program from before 2.34 without libpthread, and so without threads. */
};

bool glibc_init(struct glibc *glibc, const struct program *program, struct error *error);
