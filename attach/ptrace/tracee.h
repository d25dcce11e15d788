/*
 * One thread under ptrace. All calls come from one thread of ours, whose end releases whatever is still traced.
 * Stops are looked at but never collected, so a signal stays with the thread even if heapattach dies.
 */
#pragma once

#include "attach/ptrace/cpu.h"

enum tracee_stop {
    TRACEE_INTERRUPTED, /* By us, or by job control. */
    TRACEE_AT_SYSCALL,
    TRACEE_SIGNALLED,
    TRACEE_GONE,
    TRACEE_LATE, /* It did not stop by the deadline. */
    TRACEE_REFUSED,
};

struct tracee {
    const struct process *process;
    pid_t id;
    uint64_t deadline;       /* For any one stop to come. */
    cpu_registers registers; /* At the last stop. */
    int signal;              /* To deliver when it goes on. */
    bool cpu_is_busy;
};

/* Fails for a thread on which no call can be made, going by the text of its status file. */
bool tracee_check_status(const char *status, struct error *error);

/*
 * Stops a thread in such a way that, once released, it goes on as if it had not been. It needs tracee_release() after
 * TRACEE_INTERRUPTED and TRACEE_SIGNALLED. TRACEE_REFUSED leaves the cause in errno.
 */
enum tracee_stop tracee_seize(struct tracee *tracee, const struct process *process, pid_t id, uint64_t deadline);
void tracee_release(struct tracee *tracee);

/* Fails once a stopped thread has been killed, as by another thread's exec. */
bool tracee_is_alive(struct tracee *tracee);

/* Whether the stop found it waiting in a system call. */
bool tracee_is_blocked(const struct tracee *tracee);

/* These let it run to its next stop: for a signal, also at a system call's entry or exit, or as soon as it can. */
enum tracee_stop tracee_run_to_signal(struct tracee *tracee);
enum tracee_stop tracee_run_to_syscall(struct tracee *tracee);
enum tracee_stop tracee_run_to_interrupt(struct tracee *tracee);

/* Stops it after TRACEE_LATE. */
enum tracee_stop tracee_interrupt(struct tracee *tracee);

bool tracee_set_registers(struct tracee *tracee, const cpu_registers *registers);

/* Writes whole words, whatever the protection of the page. */
bool tracee_write_code(const struct tracee *tracee, uint64_t address, const void *bytes, size_t size);

bool tracee_get_signal_mask(const struct tracee *tracee, uint64_t *mask);
bool tracee_set_signal_mask(const struct tracee *tracee, uint64_t mask);
