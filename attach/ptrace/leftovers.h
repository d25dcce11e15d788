/* Descriptors that a killed heapattach left open in the target. */
#pragma once

#include "attach/ptrace/remote.h"

/* Appends their numbers. Slow for a process with many descriptors, so it comes before a thread is stopped. */
void leftovers_find(const struct process *process, pid_array *descriptors);

/* Closes those that are still ours. The loader's lock must be held, which keeps any other heapattach out. */
void leftovers_close(struct remote *remote, const pid_array *descriptors);
