/* Starts a program with the library preloaded, as our child. */
#pragma once

#include "attach/record/common/options.h"

#include <signal.h>

struct launch {
    pid_t pid;
    int offer_file;
    int gate; /* A socket to the child, which waits at it. */
};

/* Forks a child that has the given signal mask, and everything else as we got it. Call this before starting threads. */
bool launch_prepare(struct launch *launch, char **program, const struct recording_options *options,
                    const sigset_t *mask, struct error *error);

/* Lets the child run the program, or ends it. Returns 0, or the errno with which the program failed to start. */
int launch_release(struct launch *launch, bool runs);
