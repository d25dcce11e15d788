/* What stopping a thread does to the system call that it is blocked in. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Results that ask the kernel to restart a call. Programs never see them, so no header has them. */
enum { ERESTARTSYS = 512, ERESTARTNOINTR = 513, ERESTARTNOHAND = 514, ERESTART_RESTARTBLOCK = 516 };

/* From harmless to harmful. */
enum stop_effect {
    STOP_UNNOTICED,
    STOP_RENEWS_TIMEOUT, /* The call is restarted, and any timeout with it. */
    STOP_UNKNOWN,
    STOP_CUTS_SHORT, /* The call returns with part of its data moved. */
};

enum stop_effect syscall_stop_effect(long number, const uint64_t arguments[6]);

/* Whether a stop makes it fail with EINTR, although it could be repeated. */
bool syscall_needs_restart(long number);

static inline bool syscall_will_restart(long result)
{
    return result == -ERESTARTSYS || result == -ERESTARTNOINTR || result == -ERESTARTNOHAND ||
           result == -ERESTART_RESTARTBLOCK;
}
