#include "attach/ptrace/wait_start.h"

#include "attach/base/clock.h"
#include "attach/process/procfs.h"
#include "attach/ptrace/syscalls.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define JUST_BEGUN (20 * MILLISECOND)
#define LONGEST_DELAY (2 * SECOND)

/* -1 for a thread that has gone. */
static long count_sleeps(const struct process *process, pid_t thread)
{
    char *status = procfs_read(process->directory, "task/%d/status", thread);
    long count = status ? procfs_number(status, "voluntary_ctxt_switches", 0) : -1;
    free(status);
    return count;
}

/*
 * When a thread last ran, in nanoseconds by two clocks of its processor. Both are 0 where the kernel does not tell.
 * `running` is exact, but stays that of the old processor if the thread is moved just after it has fallen asleep.
 * `load` is always of the present one, but is offset by the time for which the thread's control group was throttled.
 */
struct last_run {
    uint64_t running, load;
};

/* Takes the text of a sched file, where a time is in nanoseconds, or in milliseconds if it has a point. */
static uint64_t parse_time(const char *text, const char *key)
{
    const char *line = text ? strstr(text, key) : NULL;
    char *rest = line ? strchr(line, ':') : NULL;
    uint64_t number = rest ? strtoull(rest + 1, &rest, 10) : 0;
    return rest && *rest == '.' ? number * MILLISECOND + strtoull(rest + 1, NULL, 10) : number;
}

/* Frees the text. */
static struct last_run parse_last_run(char *text)
{
    struct last_run times = {parse_time(text, "\nse.exec_start"), parse_time(text, "\nse.avg.last_update_time")};
    free(text);
    return times;
}

/* Each processor's clocks leave out the time that was stolen from it, so they have to be read on that processor. */
static struct last_run read_processor_clocks(unsigned processor)
{
    cpu_set_t ours, theirs;
    CPU_ZERO(&theirs);
    CPU_SET(processor, &theirs);
    if (sched_getaffinity(0, sizeof ours, &ours) != 0 || sched_setaffinity(0, sizeof theirs, &theirs) != 0)
        return (struct last_run){0};
    /* Waking up brings our own times up to date. */
    clock_sleep(10 * MICROSECOND);
    struct last_run now = parse_last_run(procfs_read(AT_FDCWD, "/proc/thread-self/sched"));
    sched_setaffinity(0, sizeof ours, &ours);
    return now;
}

/* The lower of the two clocks' answers, so that no wait ends early. 0 where the kernel does not tell. */
static uint64_t measure_time_asleep(const struct process *process, pid_t thread)
{
    struct task_stat stat;
    struct last_run then = parse_last_run(procfs_read(process->directory, "task/%d/sched", thread));
    if (!then.running || !procfs_read_thread_stat(process, thread, &stat) || stat.state != 'S')
        return 0;
    struct last_run now = read_processor_clocks(stat.processor);
    return now.running > then.running && now.load > then.load ? MIN(now.running - then.running, now.load - then.load)
                                                              : 0;
}

static void wait_for_next_wait(struct wait_start *start, const struct process *process, uint64_t limit)
{
    while (clock_now() < limit && count_sleeps(process, start->thread) == start->sleeps)
        clock_sleep(MILLISECOND);
    start->woke_at = clock_now();
}

bool wait_start_look(struct wait_start *start, const struct process *process, pid_t thread, uint64_t limit)
{
    bool has_waited = start->thread == thread && start->woke_at;
    *start = (struct wait_start){.thread = thread, .woke_at = has_waited ? start->woke_at : 0};
    struct syscall_view call;
    enum syscall_sight sight = syscall_look(process, thread, &call);
    struct syscall_timeout timeout = {0};
    bool can_shorten = sight == SIGHT_ASLEEP && syscall_find_timeout(process, call.number, call.arguments, &timeout);
    if (sight == SIGHT_ASLEEP && !can_shorten)
        timeout.length = syscall_find_socket_timeout(process, call.number, call.arguments);
    if (sight != SIGHT_HIDDEN && !timeout.length)
        return true;

    start->sleeps = count_sleeps(process, thread);
    uint64_t asleep = measure_time_asleep(process, thread), now = clock_now();
    uint64_t left = timeout.length - MIN(asleep, timeout.length);
    bool would_be_longer = asleep ? !can_shorten && asleep > JUST_BEGUN : timeout.length > JUST_BEGUN;
    if (would_be_longer && timeout.length && !has_waited && left < LONGEST_DELAY && now + 2 * left < limit) {
        /* The kernel's timers for sockets fire up to an eighth late. */
        wait_for_next_wait(start, process, now + left + timeout.length / 7 + JUST_BEGUN);
        return false;
    }
    /* A thread that waits only briefly is the likeliest to begin another wait unseen, and has little to lose. */
    if (asleep > JUST_BEGUN && count_sleeps(process, thread) == start->sleeps)
        start->latest = now - asleep;
    return true;
}

uint64_t wait_start_confirm(const struct wait_start *start, const struct process *process)
{
    /* The stop itself counts as one sleep. */
    bool is_same_wait = start->latest && count_sleeps(process, start->thread) <= start->sleeps + 1;
    return is_same_wait ? start->latest : clock_now();
}
