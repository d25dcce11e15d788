/* Finds out since when a thread has been in its wait, so that a stop need not make the wait longer. */
#pragma once

#include "attach/process/process.h"

struct wait_start {
    pid_t thread;
    long sleeps;      /* How often the thread had gone to sleep, at the last look. */
    uint64_t latest;  /* It fell asleep then or earlier. 0 if that is not known. */
    uint64_t woke_at; /* When we last saw a wait of this thread end. */
};

/*
 * Comes right before the stop. A timeout that cannot be shortened is kept by stopping the thread when its next wait
 * has just begun. This waits for that if it comes soon, and before `limit`, and then returns false: choose again.
 */
bool wait_start_look(struct wait_start *start, const struct process *process, pid_t thread, uint64_t limit);

/* Comes right after the stop. Returns a time by which the wait that the stop found had surely begun. */
uint64_t wait_start_confirm(const struct wait_start *start, const struct process *process);
