/*
 * Makes up for what a stop does to the system call that a thread is in. To the kernel a stop is like a signal: it
 * fails some calls with EINTR, ends others with part of their data moved, and restarts a timeout from the beginning.
 *
 * Each remedy takes effect with one change of the thread's registers, after which the thread needs no more help from
 * us.
 */
#pragma once

#include "attach/process/program.h"
#include "attach/ptrace/tracee.h"

/*
 * Comes first after the stop. `view` gets the registers by which to judge where the thread is. Fails if there are
 * none, because it is between two instructions of the spare code.
 */
bool interrupted_call_continue(struct tracee *tracee, const struct program *program, cpu_registers *view);

/* Comes last before the release. The wait that it is in, if any, began at `start` or earlier. */
void interrupted_call_keep_deadline(struct tracee *tracee, const struct program *program, uint64_t start);
