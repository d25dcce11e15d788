#include "attach/ptrace/search.h"

#include "attach/base/clock.h"
#include "attach/base/units.h"
#include "attach/process/diagnosis.h"
#include "attach/process/procfs.h"
#include "attach/ptrace/chooser.h"
#include "attach/ptrace/interrupted_call.h"
#include "attach/ptrace/loader.h"
#include "attach/ptrace/rseq.h"
#include "attach/ptrace/safe_point.h"
#include "attach/ptrace/survey.h"
#include "attach/ptrace/wait_start.h"

#include <bsd/stdlib.h>
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <unistd.h>

#define ROUND_TIME (50 * MILLISECOND)       /* After this long, the process is inspected afresh. */
#define TRACER_PATIENCE (500 * MILLISECOND) /* Another heapattach lets go well within it. */
#define SHORTEST_PATIENCE (2 * SECOND)      /* With a thread that is in our hands, whatever the timeout. */
#define IDLE_NAP (250 * MICROSECOND)
#define SAMPLE_NAP (40 * MICROSECOND)

static const char threads_end[] = "its threads end too quickly";

struct search {
    const struct process *process;
    const struct injection_options *options;
    const struct job *job;
    struct error *error;
    uint64_t deadline, blocked_since, longest_pause;
    const char *obstacle;
    struct chooser chooser;
    struct wait_start wait_start;
    enum job_result result;

    sem_t asked, answered;
    void (*errand)(void *context); /* NULL once the search is over. */
    void *errand_context;

    /* These last for one round. */
    struct survey survey;
    struct program program;
    struct glibc glibc;
    struct safe_points safe_points;
};

void search_ask_caller(struct search *search, void (*errand)(void *context), void *context)
{
    search->errand = errand;
    search->errand_context = context;
    sem_post(&search->asked);
    if (errand)
        TEMP_FAILURE_RETRY(sem_wait(&search->answered));
}

static enum job_result try_again(struct search *search, const char *obstacle)
{
    search->obstacle = obstacle;
    return JOB_AGAIN;
}

/* For an error that has been set, but that may pass in a moment. */
static enum job_result fail_if_lasting(struct search *search)
{
    uint64_t now = clock_now();
    if (!search->blocked_since)
        search->blocked_since = now;
    if (now - search->blocked_since > TRACER_PATIENCE || now > search->deadline)
        return JOB_FAILED;
    clock_sleep(MILLISECOND);
    return try_again(search, "another process is tracing it");
}

static enum job_result run_job(struct search *search, struct tracee *tracee, const struct filters *filters)
{
    struct remote remote;
    rseq_abort(tracee, &search->program.maps);
    if (!remote_begin(&remote, tracee, &search->glibc, &search->program.maps, filters))
        return try_again(search, tracee_is_alive(tracee) ? "it has no room on its stack" : threads_end);
    enum job_result result = JOB_FAILED;
    if (remote_prepare_calls(&remote, search->job->scratch_size, search->error)) {
        const struct borrowed thread = {&remote, &search->program, &search->obstacle, search};
        search->obstacle = "another thread is inside the dynamic loader";
        result = loader_lock(&remote) ? search->job->run(search->job->context, &thread, search->error) : JOB_AGAIN;
    }
    remote_end(&remote);
    if (result == JOB_FAILED && remote.has_withheld_call)
        *search->error = remote.withheld_call;
    if (remote.state == REMOTE_LEFT_ALONE) {
        error_set(search->error, "thread %d is held up in a call that heapattach made on it", tracee->id);
        error_set_remedy(search->error, "the thread goes back to its work by itself; try again when it has");
        return JOB_FAILED;
    }
    return remote.state == REMOTE_GONE ? try_again(search, threads_end) : result;
}

static enum job_result use_stopped_thread(struct search *search, struct tracee *tracee, const cpu_registers *view)
{
    struct tracee as_seen = *tracee;
    as_seen.registers = *view;
    const char *obstacle = safe_points_find_obstacle(&search->safe_points, &as_seen);
    if (obstacle)
        return try_again(search, tracee_is_alive(tracee) ? obstacle : threads_end);
    struct filters filters;
    enum job_result result = JOB_FAILED;
    if (filters_init(&filters, tracee, search->options->ignore_seccomp, search->job->loads_library, search->error))
        result = run_job(search, tracee, &filters);
    filters_deinit(&filters);
    return result;
}

static enum job_result try_thread(struct search *search, pid_t thread)
{
    if (!wait_start_look(&search->wait_start, search->process, thread, search->deadline))
        return JOB_AGAIN;
    struct tracee tracee;
    uint64_t start = clock_now();
    enum tracee_stop stop =
        tracee_seize(&tracee, search->process, thread, MAX(search->deadline, start + SHORTEST_PATIENCE));
    if (stop == TRACEE_REFUSED) {
        /* The same errno is given for a thread that is exiting or has a tracer, which the next survey will see. */
        diagnose_refusal(search->process, errno, search->error);
        chooser_postpone(&search->chooser, thread, false);
        return fail_if_lasting(search);
    }
    if (stop == TRACEE_LATE) {
        error_set(search->error, "thread %d does not stop: it is frozen, or waits in the kernel for a device", thread);
        error_set_remedy(search->error, "try again when it runs");
        return JOB_FAILED;
    }
    search->blocked_since = 0;
    if (stop == TRACEE_GONE)
        return JOB_AGAIN;

    bool was_asleep = stop == TRACEE_INTERRUPTED && tracee_is_blocked(&tracee);
    enum job_result result = JOB_AGAIN;
    /* After an exec, all that we know is of another program. */
    if (process_state(search->process) == PROCESS_RUNNING) {
        cpu_registers view;
        bool can_judge = interrupted_call_continue(&tracee, &search->program, &view);
        uint64_t wait_start = wait_start_confirm(&search->wait_start, search->process, start);
        if (stop == TRACEE_INTERRUPTED && can_judge)
            result = use_stopped_thread(search, &tracee, &view);
        interrupted_call_keep_deadline(&tracee, &search->program, wait_start);
    }
    tracee_release(&tracee);
    search->longest_pause = MAX(search->longest_pause, clock_now() - start);
    chooser_postpone(&search->chooser, thread, was_asleep);
    return result;
}

static bool is_over(const struct search *search)
{
    return clock_now() > search->deadline || (search->options->cancel && atomic_load(search->options->cancel)) ||
           process_state(search->process) != PROCESS_RUNNING;
}

static enum job_result try_threads(struct search *search)
{
    /* The hooks run on every thread. The verdict on the most filtered one covers the filters that others share. */
    for (size_t i = 0; i < search->survey.less_filtered.count && !search->options->ignore_seccomp; i++)
        chooser_exclude(&search->chooser, search->survey.less_filtered.items[i]);

    uint64_t end = clock_now() + ROUND_TIME;
    do {
        pid_t thread = chooser_pick(&search->chooser, &search->obstacle);
        enum job_result result = thread ? try_thread(search, thread) : JOB_AGAIN;
        if (result != JOB_AGAIN)
            return result;
        /* At random, so as not to fall into step with a loop. */
        clock_sleep(thread ? SAMPLE_NAP / 2 + arc4random_uniform(SAMPLE_NAP) : IDLE_NAP);
    } while (clock_now() < end && !is_over(search));
    return survey_check_running(&search->survey, search->process, search->error) ? JOB_AGAIN : JOB_FAILED;
}

static enum job_result run_round(struct search *search)
{
    struct error *error = search->error;
    if (!survey_init(&search->survey, search->process, search->options->ignore_seccomp, error))
        return search->survey.tracer ? fail_if_lasting(search) : JOB_FAILED;
    if (!program_init(&search->program, search->process, error) || !program_check(&search->program, error) ||
        (search->job->loads_library && !survey_check_running(&search->survey, search->process, error)))
        return JOB_FAILED;
    if (!search->program.libc) {
        clock_sleep(MILLISECOND);
        return try_again(search, "it has not loaded the C library");
    }
    if (!glibc_init(&search->glibc, &search->program, error))
        return JOB_FAILED;
    safe_points_init(&search->safe_points, &search->program, &search->glibc,
                     search->job->loads_library && !search->program.heapattach);
    return try_threads(search);
}

static void *run_rounds(void *context)
{
    struct search *search = context;
    /* The default would add 50 microseconds to each of the dozens of stops. */
    prctl(PR_SET_TIMERSLACK, 1);
    do {
        search->result = run_round(search);
        safe_points_deinit(&search->safe_points);
        program_deinit(&search->program);
        survey_deinit(&search->survey);
    } while (search->result == JOB_AGAIN && !is_over(search));
    search_ask_caller(search, NULL, NULL);
    return NULL;
}

static bool explain_failure(const struct search *search)
{
    struct error *error = search->error;
    enum process_state state = process_state(search->process);
    if (state == PROCESS_EXITED)
        return error_set(error, "it has exited");
    if (state == PROCESS_EXECED) {
        error_set(error, "it has just executed another program");
        return error_set_remedy(error, "try again");
    }
    if (search->result == JOB_FAILED)
        return false;
    if (clock_now() <= search->deadline)
        return error_set(error, "interrupted while looking for a safe point");
    error_set(error, "no thread reached a safe point within %s: %s",
              units_duration(search->options->timeout_ms * MILLISECOND).text,
              search->obstacle ? search->obstacle : "none could be stopped");
    return error_set_remedy(error, "try again, or allow longer with --timeout");
}

bool search_run(const struct process *process, const struct injection_options *options, const struct job *job,
                uint64_t *pause_us, struct error *error)
{
    struct search search = {.process = process,
                            .options = options,
                            .job = job,
                            .error = error,
                            .deadline = clock_now() + options->timeout_ms * MILLISECOND,
                            .chooser = {.process = process}};
    sem_init(&search.asked, 0, 0);
    sem_init(&search.answered, 0, 0);
    /* ptrace cannot let go of a thread that is running or dead. The end of the thread that traces it does. */
    pthread_t tracer;
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int failure = pthread_create(&tracer, NULL, run_rounds, &search);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (failure)
        return error_set(error, "cannot start a thread: %s", strerror(failure));
    while (TEMP_FAILURE_RETRY(sem_wait(&search.asked)) == 0 && search.errand) {
        search.errand(search.errand_context);
        sem_post(&search.answered);
    }
    pthread_join(tracer, NULL);
    chooser_deinit(&search.chooser);
    if (pause_us)
        *pause_us = search.longest_pause / MICROSECOND;
    return search.result == JOB_DONE || explain_failure(&search);
}
