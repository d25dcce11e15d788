#include "attach/ptrace/survey.h"

#include "attach/process/diagnosis.h"
#include "attach/process/procfs.h"
#include "attach/ptrace/filters.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

/* Kernels before 5.9 give only the mode. */
static long count_filters(const char *status)
{
    return MAX(procfs_number(status, "Seccomp_filters", 0), procfs_number(status, "Seccomp", 0) != 0);
}

bool survey_init(struct survey *survey, const struct process *process, bool ignore_seccomp, struct error *error)
{
    *survey = (struct survey){0};
    pid_array threads = {0};
    process_list_threads(process, &threads);
    long *filter_counts = xcalloc(threads.count + 1, sizeof *filter_counts);
    bool usable = true;
    for (size_t i = 0; i < threads.count && usable; i++) {
        char *status = procfs_read(process->directory, "task/%d/status", threads.items[i]);
        char state = 'Z';
        sscanf(procfs_field(status, "State"), " %c", &state);
        if (state != 'Z' && state != 'X') {
            survey->thread_count++;
            survey->stopped |= state == 'T';
            survey->tracer = MAX(survey->tracer, (pid_t)procfs_number(status, "TracerPid", 0));
            filter_counts[i] = count_filters(status);
            survey->filter_count = MAX(survey->filter_count, filter_counts[i]);
            usable = tracee_check_status(status, error);
        }
        free(status);
    }
    for (size_t i = 0; i < threads.count; i++)
        if (filter_counts[i] < survey->filter_count)
            ARRAY_PUSH(&survey->less_filtered, threads.items[i]);
    free(filter_counts);
    free(threads.items);
    if (!usable || !diagnose_frozen(process, error))
        return false;
    if (survey->tracer)
        return diagnose_tracer(survey->tracer, error);
    return !survey->filter_count || ignore_seccomp || filters_are_readable(error);
}

void survey_deinit(struct survey *survey)
{
    free(survey->less_filtered.items);
    *survey = (struct survey){0};
}

bool survey_check_running(const struct survey *survey, const struct process *process, struct error *error)
{
    if (!survey->stopped)
        return true;
    error_set(error, "it is stopped");
    return error_set_remedy(error, "let it run with kill -CONT %d, and try again", process->pid);
}
