#include "attach/ptrace/chooser.h"

#include "attach/base/clock.h"
#include "attach/process/descriptor.h"
#include "attach/process/procfs.h"
#include "attach/ptrace/syscalls.h"
#include "attach/ptrace/transfer.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/syscall.h>

/*
 * /proc does not say whether a running thread is in the middle of a large write. So it is watched for a while before
 * it is stopped, and avoided for longer once it has been seen waiting in one. Such a write can be continued after the
 * stop, but that leaves the thread in code of ours, so it is done only when patience has brought no better moment.
 */
#define WATCH_TIME (3 * MILLISECOND)
#define AVOIDANCE_TIME (250 * MILLISECOND)
#define PATIENCE (500 * MILLISECOND)
enum { FEWEST_LOOKS = 8, LONGEST_REST_EXPONENT = 8 };

/* Lower is better. The main thread comes after its equals, as signals to the process are meant for it. */
enum { RANK_BEST = 0, RANK_PER_EFFECT = 2, RANK_RUNNING = 4, RANK_LAST_RESORT = 1 << 20, RANK_NEVER = 1 << 30 };

struct thread_candidate {
    pid_t id;
    unsigned looks, misses, rests;
    uint64_t resting_until, watched_until, patient_until;
    bool was_best; /* Only then is the slow look at the descriptor that it reads worth taking. */
};

/* The result is valid until the next call. */
static struct thread_candidate *find_candidate(struct chooser *chooser, pid_t thread)
{
    uint32_t number;
    if (index_add(&chooser->ids, (uint64_t)thread, &number))
        ARRAY_PUSH(&chooser->candidates, (struct thread_candidate){.id = thread,
                                                                   .watched_until = clock_now() + WATCH_TIME,
                                                                   .patient_until = clock_now() + PATIENCE});
    return &chooser->candidates.items[number];
}

void chooser_deinit(struct chooser *chooser)
{
    index_deinit(&chooser->ids);
    free(chooser->candidates.items);
}

/* A pipe takes a small write whole or not at all. That is how stdio writes to one. */
static bool is_atomic_write(const struct process *process, const struct syscall_view *call)
{
    struct descriptor_kind kind;
    return call->number == SYS_write && call->arguments[2] <= PIPE_BUF &&
           descriptor_read_kind(process, (int)call->arguments[0], &kind) && S_ISFIFO(kind.mode);
}

static enum stop_effect find_effect(const struct process *process, const struct syscall_view *call, bool is_thorough)
{
    if (is_atomic_write(process, call))
        return STOP_UNNOTICED;
    if (is_thorough && transfer_awaits_more_than_a_byte(process, call->number, call->arguments))
        return STOP_CUTS_SHORT;
    /* The workers of io_uring are threads without a stack, which never run the program's code. */
    return call->stack_pointer ? syscall_stop_effect(call->number, call->arguments) : STOP_UNKNOWN;
}

/* For a call that we may not read: goes by the name of the kernel's function in which the thread sleeps. */
static enum stop_effect guess_effect(const struct process *process, pid_t thread)
{
    static const char *const waits[] = {"poll",       "select",      "nanosleep", "futex",     "pipe_read",
                                        "pipe_wait",  "stream_read", "data_wait", "wait_data", "accept",
                                        "do_wait",    "sigsuspend",  "pause",     "sigtimed",  "semtimedop",
                                        "wait_woken", "more_packets"};
    char *function = procfs_read(process->directory, "task/%d/wchan", thread);
    enum stop_effect effect = STOP_UNKNOWN;
    for (size_t i = 0; function && i < LENGTH_OF(waits); i++)
        if (strstr(function, waits[i]))
            effect = STOP_RENEWS_TIMEOUT;
    free(function);
    return effect;
}

/* `call` is NULL if we may not read it. */
static unsigned rank_sleeper(const struct chooser *chooser, struct thread_candidate *candidate,
                             const struct syscall_view *call, const char **obstacle)
{
    const struct process *process = chooser->process;
    enum stop_effect effect =
        call ? find_effect(process, call, candidate->was_best) : guess_effect(process, candidate->id);
    if (effect < STOP_UNKNOWN)
        return effect * RANK_PER_EFFECT + (candidate->id == process->pid);
    struct task_stat stat;
    if (!procfs_read_thread_stat(process, candidate->id, &stat) || stat.state == 'Z')
        return RANK_NEVER;
    if (stat.state == 'T')
        return RANK_RUNNING + candidate->misses;
    /* A wait that no signal can end, such as for a disk, is not cut short either. */
    if (call && effect == STOP_CUTS_SHORT && stat.state != 'D') {
        if (clock_now() > candidate->patient_until && transfer_can_continue(process, call->number, call->arguments))
            return RANK_LAST_RESORT + candidate->misses;
        candidate->watched_until = clock_now() + AVOIDANCE_TIME;
        *obstacle = "it is blocked in a write or a receive that a stop would cut short";
    } else if (!*obstacle) {
        *obstacle = call ? "it is blocked in a system call that cannot be interrupted safely"
                         : "it is blocked in a system call that heapattach cannot see without CAP_DAC_READ_SEARCH";
    }
    return RANK_NEVER;
}

static unsigned rank(const struct chooser *chooser, struct thread_candidate *candidate, const char **obstacle)
{
    if (clock_now() < candidate->resting_until)
        return RANK_NEVER;
    struct syscall_view call;
    enum syscall_sight sight = syscall_look(chooser->process, candidate->id, &call);
    if (sight == SIGHT_ASLEEP || sight == SIGHT_HIDDEN)
        return rank_sleeper(chooser, candidate, sight == SIGHT_ASLEEP ? &call : NULL, obstacle);
    if (sight == SIGHT_RUNNING && ++candidate->looks >= FEWEST_LOOKS && clock_now() >= candidate->watched_until)
        return RANK_RUNNING + candidate->misses;
    return RANK_NEVER;
}

pid_t chooser_pick(struct chooser *chooser, const char **obstacle)
{
    pid_array threads = {0};
    process_list_threads(chooser->process, &threads);
    pid_t best = 0;
    unsigned best_rank = RANK_NEVER;
    for (size_t i = 0; i < threads.count && best_rank != RANK_BEST; i++) {
        unsigned this_rank = rank(chooser, find_candidate(chooser, threads.items[i]), obstacle);
        if (this_rank < best_rank) {
            best = threads.items[i];
            best_rank = this_rank;
        }
    }
    /* Looking at the others took time, in which it may have moved on. */
    if (best) {
        struct thread_candidate *candidate = find_candidate(chooser, best);
        candidate->was_best = true;
        if (rank(chooser, candidate, obstacle) > best_rank)
            best = 0;
    }
    free(threads.items);
    return best;
}

void chooser_postpone(struct chooser *chooser, pid_t thread, bool was_asleep)
{
    struct thread_candidate *candidate = find_candidate(chooser, thread);
    candidate->misses++;
    if (!was_asleep)
        return;
    candidate->resting_until = clock_now() + (MILLISECOND << MIN(candidate->rests, LONGEST_REST_EXPONENT));
    candidate->rests++;
}

void chooser_exclude(struct chooser *chooser, pid_t thread)
{
    find_candidate(chooser, thread)->resting_until = UINT64_MAX;
}
