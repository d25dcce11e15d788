/* Looks for a thread at a safe point, and does a job on it. */
#pragma once

#include "attach/ptrace/injection.h"
#include "attach/ptrace/remote.h"

struct search;

enum job_result { JOB_DONE, JOB_FAILED, JOB_AGAIN };

/* A thread that is ready for calls and holds the loader's load lock. */
struct borrowed {
    struct remote *remote;
    const struct program *program;
    const char **obstacle; /* What a job that has to be repeated can blame. */
    struct search *search;
};

/* A job runs on a thread of its own, which soon ends. This has the caller of search_run() do something meanwhile. */
void search_ask_caller(struct search *search, void (*errand)(void *context), void *context);

struct job {
    enum job_result (*run)(void *context, const struct borrowed *thread, struct error *error);
    void *context;
    size_t scratch_size;
    bool loads_library; /* If that is missing. Otherwise it waits for nothing that another thread could hold. */
};

/* `pause_us`, which may be NULL, gets the longest time for which a thread was held. */
bool search_run(const struct process *process, const struct injection_options *options, const struct job *job,
                uint64_t *pause_us, struct error *error);
