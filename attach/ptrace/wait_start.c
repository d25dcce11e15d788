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
#define LONGEST_BLIND_TIME MILLISECOND /* Between the last look and the stop. */

/* -1 for a thread that has gone. */
static long count_sleeps(const struct process *process, pid_t thread)
{
    char *status = procfs_read(process->directory, "task/%d/status", thread);
    long count = status ? procfs_number(status, "voluntary_ctxt_switches", 0) : -1;
    free(status);
    return count;
}

/* Takes the text of a sched file. Returns when the thread last ran, by its processor's own clock, or 0. */
static uint64_t parse_last_run(char *text)
{
    char *field = text ? strstr(text, "\nse.exec_start") : NULL;
    char *number = field ? strchr(field, ':') : NULL;
    uint64_t milliseconds = number ? strtoull(number + 1, &number, 10) : 0;
    uint64_t time = number && *number == '.' ? milliseconds * MILLISECOND + strtoull(number + 1, NULL, 10) : 0;
    free(text);
    return time;
}

/* Each processor's clock leaves out the time that was stolen from it, so it has to be read on that processor. */
static uint64_t read_processor_clock(unsigned processor)
{
    cpu_set_t ours, theirs;
    CPU_ZERO(&theirs);
    CPU_SET(processor, &theirs);
    if (sched_getaffinity(0, sizeof ours, &ours) != 0 || sched_setaffinity(0, sizeof theirs, &theirs) != 0)
        return 0;
    /* This makes the kernel bring our own time of last running up to date. */
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &(struct timespec){0});
    uint64_t now = parse_last_run(procfs_read(AT_FDCWD, "/proc/thread-self/sched"));
    sched_setaffinity(0, sizeof ours, &ours);
    return now;
}

/* Never more than the truth. 0 where the kernel does not tell. */
static uint64_t measure_time_asleep(const struct process *process, pid_t thread)
{
    struct task_stat stat;
    uint64_t last_run = parse_last_run(procfs_read(process->directory, "task/%d/sched", thread));
    if (!last_run || !procfs_read_thread_stat(process, thread, &stat) || stat.state != 'S')
        return 0;
    uint64_t now = read_processor_clock(stat.processor);
    return now > last_run ? now - last_run : 0;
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
    start->looked_at = clock_now();
    return true;
}

uint64_t wait_start_confirm(const struct wait_start *start, const struct process *process, uint64_t stop_began)
{
    /* The stop itself counts as one sleep. */
    bool is_same_wait = start->latest && stop_began - start->looked_at < LONGEST_BLIND_TIME &&
                        count_sleeps(process, start->thread) == start->sleeps + 1;
    return is_same_wait ? start->latest : clock_now();
}
