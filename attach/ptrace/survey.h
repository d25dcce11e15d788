/* The state of a process's threads, as far as it decides whether one can be borrowed. Touches nothing. */
#pragma once

#include "attach/process/process.h"

struct survey {
    size_t thread_count;
    pid_t tracer;      /* Of any thread, or 0. */
    bool stopped;      /* By job control. */
    long filter_count; /* The most seccomp filters that a thread has. */
    pid_array less_filtered;
};

/* Fails if no thread could be borrowed, whether to attach or to detach. Needs survey_deinit() either way. */
bool survey_init(struct survey *survey, const struct process *process, bool ignore_seccomp, struct error *error);
void survey_deinit(struct survey *survey);

/* Fails for a stopped process, whose other threads would never release the locks that loading a library needs. */
bool survey_check_running(const struct survey *survey, const struct process *process, struct error *error);
