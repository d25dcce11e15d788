#include "attach/ptrace/chooser.h"

#include "attach/base/clock.h"
#include "attach/process/procfs.h"
#include "attach/ptrace/syscalls.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <uthash.h>

/*
 * /proc does not say whether a running thread is in the middle of a large write. So it is watched for a while before
 * it is stopped, and avoided for longer once it has been seen waiting in one.
 */
#define WATCH_TIME (3 * MILLISECOND)
#define AVOIDANCE_TIME (250 * MILLISECOND)
enum { FEWEST_LOOKS = 8, LONGEST_REST_EXPONENT = 8 };

/* Lower is better. The main thread comes after its equals, as signals to the process are meant for it. */
enum { RANK_BEST = 0, RANK_PER_EFFECT = 2, RANK_RUNNING = 4, RANK_NEVER = 1 << 30 };

struct candidate {
    pid_t id;
    unsigned looks, misses, rests;
    uint64_t resting_until, watched_until;
    UT_hash_handle hh;
};

static struct candidate *find_candidate(struct chooser *chooser, pid_t thread)
{
    struct candidate *candidate;
    HASH_FIND_INT(chooser->candidates, &thread, candidate);
    if (!candidate) {
        candidate = xcalloc(1, sizeof *candidate);
        candidate->id = thread;
        candidate->watched_until = clock_now() + WATCH_TIME;
        HASH_ADD_INT(chooser->candidates, id, candidate);
    }
    return candidate;
}

void chooser_deinit(struct chooser *chooser)
{
    struct candidate *candidate = chooser->candidates;
    HASH_CLEAR(hh, chooser->candidates);
    while (candidate) {
        struct candidate *next = candidate->hh.next;
        free(candidate);
        candidate = next;
    }
}

/* A pipe takes a small write whole or not at all. That is how stdio writes to one. */
static bool is_atomic_write(const struct process *process, long number, const uint64_t *arguments)
{
    if (number != SYS_write || arguments[2] > PIPE_BUF)
        return false;
    char name[32];
    snprintf(name, sizeof name, "fd/%d", (int)arguments[0]);
    struct stat file;
    return fstatat(process->directory, name, &file, 0) == 0 && S_ISFIFO(file.st_mode);
}

/* The text is the call's number, six arguments and the stack pointer; or -1 outside a call. */
static enum stop_effect parse_effect(const struct process *process, char *text)
{
    long number = strtol(text, &text, 10);
    uint64_t arguments[6];
    for (size_t i = 0; i < LENGTH_OF(arguments); i++)
        arguments[i] = strtoull(text, &text, 16);
    if (is_atomic_write(process, number, arguments))
        return STOP_UNNOTICED;
    /* The workers of io_uring are threads without a stack, which never run the program's code. */
    return strtoull(text, NULL, 16) ? syscall_stop_effect(number, arguments) : STOP_UNKNOWN;
}

static unsigned rank_sleeper(const struct chooser *chooser, struct candidate *candidate, enum stop_effect effect,
                             const char **obstacle)
{
    if (effect < STOP_UNKNOWN)
        return effect * RANK_PER_EFFECT + (candidate->id == chooser->process->pid);
    /* A wait that no signal can end, such as for a disk, is not cut short either. */
    struct task_stat stat;
    if (!procfs_read_thread_stat(chooser->process, candidate->id, &stat) || stat.state == 'Z')
        return RANK_NEVER;
    if (stat.state == 'T')
        return RANK_RUNNING + candidate->misses;
    if (effect == STOP_CUTS_SHORT && stat.state != 'D') {
        candidate->watched_until = clock_now() + AVOIDANCE_TIME;
        *obstacle = "it is blocked in a write or a receive that a stop would cut short";
    } else if (!*obstacle) {
        *obstacle = "it is blocked in a system call that cannot be interrupted safely";
    }
    return RANK_NEVER;
}

static unsigned rank(const struct chooser *chooser, struct candidate *candidate, const char **obstacle)
{
    if (clock_now() < candidate->resting_until)
        return RANK_NEVER;
    char *text = procfs_read(chooser->process->directory, "task/%d/syscall", candidate->id);
    if (!text)
        return RANK_NEVER;
    unsigned result = RANK_NEVER;
    if (strncmp(text, "running", strlen("running")) != 0)
        result = rank_sleeper(chooser, candidate, parse_effect(chooser->process, text), obstacle);
    else if (++candidate->looks >= FEWEST_LOOKS && clock_now() >= candidate->watched_until)
        result = RANK_RUNNING + candidate->misses;
    free(text);
    return result;
}

pid_t chooser_pick(struct chooser *chooser, const char **obstacle)
{
    pid_array threads = {0};
    process_list_threads(chooser->process, &threads);
    pid_t best = 0;
    unsigned best_rank = RANK_NEVER;
    size_t best_index = 0;
    for (size_t i = 0; i < threads.count && best_rank != RANK_BEST; i++) {
        unsigned this_rank = rank(chooser, find_candidate(chooser, threads.items[i]), obstacle);
        if (this_rank < best_rank) {
            best = threads.items[i];
            best_rank = this_rank;
            best_index = i;
        }
    }
    /* Looking at the others took time, in which it may have moved on. */
    if (best && best_index + 1 < threads.count && rank(chooser, find_candidate(chooser, best), obstacle) > best_rank)
        best = 0;
    free(threads.items);
    return best;
}

void chooser_postpone(struct chooser *chooser, pid_t thread, bool was_asleep)
{
    struct candidate *candidate = find_candidate(chooser, thread);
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
