/* What stopping a thread does to the system call that it is blocked in. */
#pragma once

#include "attach/process/process.h"

/* Results that ask the kernel to restart a call. Programs never see them, so no header has them. */
enum { ERESTARTSYS = 512, ERESTARTNOINTR = 513, ERESTARTNOHAND = 514, ERESTART_RESTARTBLOCK = 516 };

/* From harmless to harmful. */
enum stop_effect {
    STOP_UNNOTICED,
    STOP_RENEWS_TIMEOUT, /* The call is restarted, and any timeout with it. */
    STOP_UNKNOWN,
    STOP_CUTS_SHORT, /* The call returns with part of its data moved, and has to be continued. */
};

enum stop_effect syscall_stop_effect(long number, const uint64_t arguments[6]);

/* Whether a stop makes it fail with EINTR, although it could be repeated. */
bool syscall_needs_restart(long number);

/* A timeout that is an argument of the call, and that a restart would begin again. */
struct syscall_timeout {
    uint64_t length;
    size_t argument;
    bool is_timespec; /* Otherwise the argument is a number of milliseconds. */
};

/* These fail, or return 0, for a call that waits for ever or keeps its deadline by itself. */
bool syscall_find_timeout(const struct process *process, long number, const uint64_t arguments[6],
                          struct syscall_timeout *timeout);
uint64_t syscall_find_socket_timeout(const struct process *process, long number, const uint64_t arguments[6]);

struct syscall_view {
    long number; /* Negative if it sleeps outside a call. */
    uint64_t arguments[6], stack_pointer;
};

enum syscall_sight {
    SIGHT_GONE,
    SIGHT_RUNNING,
    SIGHT_ASLEEP,
    SIGHT_HIDDEN, /* It is asleep, and we may not read in which call. */
};

/* Looks at a thread without stopping it. `view` is filled in for SIGHT_ASLEEP. */
enum syscall_sight syscall_look(const struct process *process, pid_t thread, struct syscall_view *view);

static inline bool syscall_will_restart(long result)
{
    return result == -ERESTARTSYS || result == -ERESTARTNOINTR || result == -ERESTARTNOHAND ||
           result == -ERESTART_RESTARTBLOCK;
}
