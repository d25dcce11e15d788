/* Looks for a thread at a safe point, does a job on it, and gives it back. */
#pragma once

#include "attach/ptrace/injection.h"
#include "attach/ptrace/remote.h"

struct borrowing;

enum job_result { JOB_DONE, JOB_FAILED, JOB_AGAIN };

/* A thread that is ready for calls and holds the loader's load lock. */
struct borrowed_thread {
    struct remote *remote;
    const struct program *program;
    const char **obstacle; /* What a job that has to be repeated can blame. */
    struct borrowing *borrowing;
};

/* A job runs on a short-lived thread of ours. This runs a function on the one that called borrow_thread(), and waits.
 */
void borrow_run_on_caller(struct borrowing *borrowing, void (*request)(void *context), void *context);

struct borrow_job {
    enum job_result (*run)(void *context, const struct borrowed_thread *thread, struct error *error);
    void *context;
    size_t scratch_size;
    bool starts_library; /* And loads it, if need be. Any other job waits for nothing that a thread could hold. */
    uint64_t not_before; /* Until then a thread is only judged, and makes no call. */
    /* Or NULL. It runs on the caller's thread while the process is inspected. No thread is stopped until it succeeds.
     */
    bool (*prepare)(void *context, struct error *error);
};

/* `pause_us`, which may be NULL, gets the longest time for which a thread was held. */
bool borrow_thread(const struct process *process, const struct injection_options *options, const struct borrow_job *job,
                   uint64_t *pause_us, struct error *error);
