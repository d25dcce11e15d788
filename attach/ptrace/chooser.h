/* Picks the thread that a stop would disturb least, by looking at what each is doing without stopping any. */
#pragma once

#include "attach/base/index.h"
#include "attach/process/process.h"

struct chooser {
    const struct process *process;
    struct index ids;
    ARRAY(struct thread_candidate) candidates; /* By ids. */
};

/* All zeroes but for the process is a new chooser. */
void chooser_deinit(struct chooser *chooser);

/* Returns 0 when no thread should be stopped just now. `obstacle` is set if there is a reason worth telling. */
pid_t chooser_pick(struct chooser *chooser, const char **obstacle);

/* The thread was of no use this time. One that was asleep is then left alone for a while. */
void chooser_postpone(struct chooser *chooser, pid_t thread, bool was_asleep);

void chooser_exclude(struct chooser *chooser, pid_t thread);
