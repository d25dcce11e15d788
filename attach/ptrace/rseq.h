/* Restartable sequences: code that the kernel aborts if the thread is preempted in it. */
#pragma once

#include "attach/process/maps.h"
#include "attach/ptrace/tracee.h"

/* The kernel would do this on the way back, but by then an injected call has made it forget the sequence. */
void rseq_abort(struct tracee *tracee, const struct maps *maps);
