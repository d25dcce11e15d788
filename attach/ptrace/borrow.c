#include "attach/ptrace/borrow.h"

#include "attach/base/clock.h"
#include "attach/base/thread.h"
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

struct borrowing {
    const struct process *process;
    const struct injection_options *options;
    const struct borrow_job *job;
    struct error *error;
    uint64_t deadline, blocked_since, longest_pause;
    const char *obstacle;
    struct chooser chooser;
    struct wait_start wait_start;
    enum job_result result;

    sem_t prepared, asked, answered;
    bool is_preparing, is_prepared;
    void (*request)(void *context); /* NULL once the search is over. */
    void *request_context;

    /* These last for one round. */
    struct survey survey;
    struct program program;
    struct libc libc;
    struct safe_points safe_points;
};

void borrow_run_on_caller(struct borrowing *borrowing, void (*request)(void *context), void *context)
{
    borrowing->request = request;
    borrowing->request_context = context;
    sem_post(&borrowing->asked);
    if (request)
        TEMP_FAILURE_RETRY(sem_wait(&borrowing->answered));
}

static enum job_result try_again(struct borrowing *borrowing, const char *obstacle)
{
    borrowing->obstacle = obstacle;
    return JOB_AGAIN;
}

/* The error has been set, but its cause may pass in a moment, so it counts only if it lasts. */
static enum job_result fail_if_lasting(struct borrowing *borrowing)
{
    uint64_t now = clock_now();
    if (!borrowing->blocked_since)
        borrowing->blocked_since = now;
    if (now - borrowing->blocked_since > TRACER_PATIENCE || now > borrowing->deadline)
        return JOB_FAILED;
    clock_sleep(MILLISECOND);
    return try_again(borrowing, "another process is tracing it");
}

static enum job_result run_job(struct borrowing *borrowing, struct tracee *tracee, const struct filters *filters)
{
    struct remote remote;
    rseq_abort(tracee, &borrowing->program.maps);
    if (!remote_begin(&remote, tracee, &borrowing->libc, &borrowing->program.maps, filters))
        return try_again(borrowing, tracee_is_alive(tracee) ? "it has no room on its stack" : threads_end);
    enum job_result result = JOB_FAILED;
    if (remote_prepare_calls(&remote, borrowing->job->scratch_size, borrowing->error)) {
        const struct borrowed_thread thread = {&remote, &borrowing->program, &borrowing->obstacle, borrowing};
        borrowing->obstacle = "another thread is inside the dynamic loader";
        result =
            loader_lock(&remote) ? borrowing->job->run(borrowing->job->context, &thread, borrowing->error) : JOB_AGAIN;
    }
    remote_end(&remote);
    if (result == JOB_FAILED && remote.has_withheld_call)
        *borrowing->error = remote.withheld_call;
    if (remote.state == REMOTE_LEFT_ALONE) {
        error_set(borrowing->error, "thread %d is held up in a call that heapattach made on it", tracee->id);
        error_set_remedy(borrowing->error, "the thread goes back to its work by itself; try again when it has");
        return JOB_FAILED;
    }
    return remote.state == REMOTE_GONE ? try_again(borrowing, threads_end) : result;
}

static enum job_result use_stopped_thread(struct borrowing *borrowing, struct tracee *tracee, const cpu_registers *view)
{
    struct tracee as_seen = *tracee;
    as_seen.registers = *view;
    const char *obstacle = safe_points_find_obstacle(&borrowing->safe_points, &as_seen);
    if (obstacle)
        return try_again(borrowing, tracee_is_alive(tracee) ? obstacle : threads_end);
    struct filters filters;
    enum job_result result = JOB_FAILED;
    if (filters_init(&filters, tracee, borrowing->options->ignore_seccomp, borrowing->job->starts_library,
                     borrowing->error))
        result = clock_now() < borrowing->job->not_before ? try_again(borrowing, "it is setting up a sandbox")
                                                          : run_job(borrowing, tracee, &filters);
    filters_deinit(&filters);
    return result;
}

static enum job_result try_thread(struct borrowing *borrowing, pid_t thread)
{
    if (!wait_start_look(&borrowing->wait_start, borrowing->process, thread, borrowing->deadline))
        return JOB_AGAIN;
    struct tracee tracee;
    uint64_t start = clock_now();
    enum tracee_stop stop =
        tracee_seize(&tracee, borrowing->process, thread, MAX(borrowing->deadline, start + SHORTEST_PATIENCE));
    if (stop == TRACEE_REFUSED) {
        /* The same errno is given for a thread that is exiting or has a tracer, which the next survey will see. */
        diagnose_refusal(borrowing->process, errno, borrowing->error);
        chooser_postpone(&borrowing->chooser, thread, false);
        return fail_if_lasting(borrowing);
    }
    if (stop == TRACEE_LATE) {
        error_set(borrowing->error, "thread %d does not stop: it is frozen, or waits in the kernel for a device",
                  thread);
        error_set_remedy(borrowing->error, "try again when it runs");
        return JOB_FAILED;
    }
    borrowing->blocked_since = 0;
    if (stop == TRACEE_GONE)
        return JOB_AGAIN;

    bool was_asleep = stop == TRACEE_INTERRUPTED && tracee_is_blocked(&tracee);
    enum job_result result = JOB_AGAIN;
    /* After an exec, all that we know is of another program. */
    if (process_state(borrowing->process) == PROCESS_RUNNING) {
        cpu_registers view;
        bool can_judge = interrupted_call_continue(&tracee, &borrowing->program, &view);
        uint64_t wait_start = wait_start_confirm(&borrowing->wait_start, borrowing->process);
        if (stop == TRACEE_INTERRUPTED && can_judge)
            result = use_stopped_thread(borrowing, &tracee, &view);
        interrupted_call_keep_deadline(&tracee, &borrowing->program, wait_start);
    }
    filters_avoid_fatal_restart(&tracee);
    tracee_release(&tracee);
    borrowing->longest_pause = MAX(borrowing->longest_pause, clock_now() - start);
    chooser_postpone(&borrowing->chooser, thread, was_asleep);
    return result;
}

static bool is_over(const struct borrowing *borrowing)
{
    return clock_now() > borrowing->deadline ||
           (borrowing->options->cancel && atomic_load(borrowing->options->cancel)) ||
           process_state(borrowing->process) != PROCESS_RUNNING;
}

static enum job_result try_threads(struct borrowing *borrowing)
{
    /* The hooks will run on every thread, so the filters to judge are those of a thread that has the most. */
    for (size_t i = 0; i < borrowing->survey.less_filtered.count && !borrowing->options->ignore_seccomp; i++)
        chooser_exclude(&borrowing->chooser, borrowing->survey.less_filtered.items[i]);

    uint64_t end = clock_now() + ROUND_TIME;
    do {
        pid_t thread = chooser_pick(&borrowing->chooser, &borrowing->obstacle);
        enum job_result result = thread ? try_thread(borrowing, thread) : JOB_AGAIN;
        if (result != JOB_AGAIN)
            return result;
        if (clock_now() < borrowing->job->not_before)
            clock_sleep(ROUND_TIME);
        /* At random, so as not to fall into step with a loop. */
        clock_sleep(thread ? SAMPLE_NAP / 2 + arc4random_uniform(SAMPLE_NAP) : IDLE_NAP);
    } while (clock_now() < end && !is_over(borrowing));
    return survey_check_running(&borrowing->survey, borrowing->process, borrowing->error) ? JOB_AGAIN : JOB_FAILED;
}

static uint64_t deadline_from_now(const struct borrowing *borrowing)
{
    return MAX(clock_now(), borrowing->job->not_before) + borrowing->options->timeout_ms * MILLISECOND;
}

/* The timeout counts from here. Returns whether what this round has found out is still current. */
static bool await_preparation(struct borrowing *borrowing)
{
    uint64_t start = clock_now();
    TEMP_FAILURE_RETRY(sem_wait(&borrowing->prepared));
    borrowing->is_preparing = false;
    borrowing->deadline = deadline_from_now(borrowing);
    const struct program *program = &borrowing->program;
    return clock_now() - start < ROUND_TIME / 4 &&
           (!program->loader || program_hash_loaded(program, false) == program_hash_loaded(program, true));
}

/* Returns JOB_DONE once threads can be tried. */
static enum job_result inspect_process(struct borrowing *borrowing)
{
    struct error *error = borrowing->error;
    if (!survey_init(&borrowing->survey, borrowing->process, borrowing->options->ignore_seccomp, error))
        return borrowing->survey.tracer ? fail_if_lasting(borrowing) : JOB_FAILED;
    if (!program_init(&borrowing->program, borrowing->process, error) || !program_check(&borrowing->program, error) ||
        (borrowing->job->starts_library && !survey_check_running(&borrowing->survey, borrowing->process, error)))
        return JOB_FAILED;
    if (!borrowing->program.libc) {
        clock_sleep(MILLISECOND);
        return try_again(borrowing, "it has not loaded the C library");
    }
    if (!libc_init(&borrowing->libc, &borrowing->program, error))
        return JOB_FAILED;
    safe_points_init(&borrowing->safe_points, &borrowing->program, &borrowing->libc,
                     borrowing->job->starts_library && !borrowing->program.heapattach);
    return JOB_DONE;
}

static void forget_process(struct borrowing *borrowing)
{
    safe_points_deinit(&borrowing->safe_points);
    program_deinit(&borrowing->program);
    survey_deinit(&borrowing->survey);
}

static enum job_result run_round(struct borrowing *borrowing)
{
    enum job_result result = inspect_process(borrowing);
    bool is_current = !borrowing->is_preparing || await_preparation(borrowing);
    if (!borrowing->is_prepared)
        return JOB_FAILED;
    if (!is_current) {
        forget_process(borrowing);
        result = inspect_process(borrowing);
    }
    return result == JOB_DONE ? try_threads(borrowing) : result;
}

static void *run_rounds(void *context)
{
    struct borrowing *borrowing = context;
    /* The default would add 50 microseconds to each of the dozens of stops. */
    prctl(PR_SET_TIMERSLACK, 1);
    do {
        borrowing->result = run_round(borrowing);
        forget_process(borrowing);
    } while (borrowing->result == JOB_AGAIN && !is_over(borrowing));
    borrow_run_on_caller(borrowing, NULL, NULL);
    return NULL;
}

static bool explain_failure(const struct borrowing *borrowing)
{
    struct error *error = borrowing->error;
    enum process_state state = process_state(borrowing->process);
    if (state == PROCESS_EXITED)
        return error_set(error, "it has exited");
    if (state == PROCESS_EXECED) {
        error_set(error, "it has just executed another program");
        return error_set_remedy(error, "try again");
    }
    if (borrowing->result == JOB_FAILED)
        return false;
    if (clock_now() <= borrowing->deadline)
        return error_set(error, "interrupted while looking for a safe point");
    error_set(error, "no thread reached a safe point within %s: %s",
              units_duration(borrowing->options->timeout_ms * MILLISECOND).text,
              borrowing->obstacle ? borrowing->obstacle : "none could be stopped");
    return error_set_remedy(error, "try again, or allow longer with --timeout");
}

bool borrow_thread(const struct process *process, const struct injection_options *options, const struct borrow_job *job,
                   uint64_t *pause_us, struct error *error)
{
    struct borrowing borrowing = {.process = process,
                                  .options = options,
                                  .job = job,
                                  .error = error,
                                  .chooser = {.process = process},
                                  .is_preparing = job->prepare,
                                  .is_prepared = !job->prepare};
    borrowing.deadline = deadline_from_now(&borrowing);
    sem_init(&borrowing.prepared, 0, 0);
    sem_init(&borrowing.asked, 0, 0);
    sem_init(&borrowing.answered, 0, 0);
    /* PTRACE_DETACH works only on a stopped thread, but a tracer's exit releases any. So the tracer is short-lived. */
    pthread_t tracer;
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int failure = thread_start(&tracer, THREAD_STACK, run_rounds, &borrowing);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (failure)
        return error_set(error, "cannot start a thread: %s", strerror(failure));
    struct error unprepared;
    if (job->prepare)
        borrowing.is_prepared = job->prepare(job->context, &unprepared);
    sem_post(&borrowing.prepared);
    while (TEMP_FAILURE_RETRY(sem_wait(&borrowing.asked)) == 0 && borrowing.request) {
        borrowing.request(borrowing.request_context);
        sem_post(&borrowing.answered);
    }
    pthread_join(tracer, NULL);
    chooser_deinit(&borrowing.chooser);
    if (pause_us)
        *pause_us = borrowing.longest_pause / MICROSECOND;
    /* Its error counts first, whatever the inspection found. */
    if (!borrowing.is_prepared)
        *error = unprepared;
    return borrowing.is_prepared && (borrowing.result == JOB_DONE || explain_failure(&borrowing));
}
