/*
 * A living child is measured by its anonymous memory. One that comes and goes between two looks leaves only its page
 * faults, which the kernel adds to those of the parent that collects it.
 */
#include "attach/record/session/child_growth.h"

#include "attach/base/clock.h"
#include "attach/process/descendants.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define SEARCH_INTERVAL (100 * MILLISECOND)

enum {
    TIME_BETWEEN_SEARCHES = 200, /* In lengths of a search, which is slow with many threads or children. */
    MOST_HELPERS_PER_LOOK = 16, /* On a busy machine most new pids are strangers', and must not excuse a large child. */
};

static uint64_t parent_size(pid_t pid)
{
    char *status = procfs_read(AT_FDCWD, "/proc/%d/status", pid);
    uint64_t size = descendant_anonymous_size((pid_t)procfs_number(status, "PPid", 0));
    free(status);
    return size;
}

/* Fails once the child has been collected. Adds the faults of those that it has collected itself. */
static bool update(struct watched_child *child, bool is_older_than_recording, uint64_t *collected_faults)
{
    /* In this order: after an exec between the two, the memory is not taken for the new program's. */
    struct task_stat stat;
    if (!descendant_read_stat(child->pid, &stat) || (child->start_time && child->start_time != stat.start_time))
        return false;
    uint64_t size = descendant_anonymous_size(child->pid);
    bool is_fork = stat.flags & TASK_FORKED_WITHOUT_EXEC;
    if (is_older_than_recording)
        child->baseline = size;
    else if (!child->start_time && is_fork)
        child->baseline = MIN(size, parent_size(child->pid));
    else if (child->is_fork && !is_fork)
        child->baseline = 0;
    *collected_faults += is_older_than_recording ? 0 : stat.child_faults - child->child_faults;
    child->start_time = stat.start_time;
    child->is_fork = is_fork;
    child->child_faults = stat.child_faults;
    /* The faults of one that has ended are of memory that was never measured. */
    if (size) {
        child->growth = size - MIN(size, child->baseline);
        child->own_faults = stat.faults;
    }
    return true;
}

static int compare_pids(const void *left, const void *right)
{
    return ((const struct watched_child *)left)->pid - ((const struct watched_child *)right)->pid;
}

static void add_new_children(struct child_growth *growth)
{
    pid_array descendants = {0};
    process_list_descendants(growth->process, &descendants);
    size_t known = growth->children.count;
    for (size_t i = 0; i < descendants.count; i++) {
        struct watched_child child = {.pid = descendants.items[i]};
        bool is_ours = child.pid == getpid() || child.pid == getppid();
        if (!is_ours && !(known && bsearch(&child, growth->children.items, known, sizeof child, compare_pids)))
            ARRAY_PUSH(&growth->children, child);
    }
    if (growth->children.count > known)
        qsort(growth->children.items, growth->children.count, sizeof *growth->children.items, compare_pids);
    free(descendants.items);
}

/* Returns the faults that parents have collected. `ended` gets the last known growth of the children that have gone. */
static uint64_t search(struct child_growth *growth, bool is_first, uint64_t *ended)
{
    uint64_t start = clock_now(), collected_faults = 0;
    size_t living = 0;
    add_new_children(growth);
    growth->has_seen_children |= growth->children.count > 0;
    for (size_t i = 0; i < growth->children.count; i++) {
        struct watched_child child = growth->children.items[i];
        if (update(&child, is_first, &collected_faults)) {
            growth->children.items[living++] = child;
        } else {
            growth->known_faults += child.own_faults + child.child_faults;
            *ended += child.growth;
        }
    }
    growth->children.count = living;
    growth->next_search = start + MAX(SEARCH_INTERVAL, (clock_now() - start) * TIME_BETWEEN_SEARCHES);
    return collected_faults;
}

static pid_t read_latest_pid(void)
{
    char *load = procfs_read(AT_FDCWD, "/proc/loadavg");
    pid_t pid = load && strrchr(load, ' ') ? (pid_t)strtol(strrchr(load, ' '), NULL, 10) : 0;
    free(load);
    return pid;
}

/* Returns by how much the process's count of its collected children's faults has risen. */
static uint64_t read_collected_faults(struct child_growth *growth)
{
    struct task_stat stat;
    uint64_t before = growth->child_faults;
    if (procfs_read_stat(growth->process->directory, "stat", &stat))
        growth->child_faults = stat.child_faults;
    return growth->child_faults - before;
}

void child_growth_init(struct child_growth *growth, const struct process *process, bool follows_living)
{
    *growth =
        (struct child_growth){.process = process, .follows_living = follows_living, .latest_pid = read_latest_pid()};
    read_collected_faults(growth);
    if (follows_living)
        search(growth, true, &(uint64_t){0});
}

void child_growth_deinit(struct child_growth *growth)
{
    free(growth->children.items);
}

struct child_growth_reading child_growth_read(struct child_growth *growth, bool thorough)
{
    struct child_growth_reading reading = {0};
    uint64_t faults = read_collected_faults(growth), known_before = growth->known_faults;
    pid_t latest_pid = read_latest_pid();
    growth->has_seen_children |= faults > 0;
    bool is_due = thorough || clock_now() >= growth->next_search || (faults && growth->children.count);
    if (growth->follows_living && is_due) {
        faults += search(growth, false, &reading.ended);
        uint64_t explained = MIN(faults, growth->known_faults);
        faults -= explained;
        /* A parent that ignores its children never collects their faults, so a count waits for one search only. */
        growth->known_faults -= MAX(explained, known_before);
    }
    /* No one counts a process's children. There were no more of them than new pids, and at least one. */
    uint64_t bytes = faults * (uint64_t)getpagesize(),
             most_children = (uint64_t)MIN(MAX(latest_pid - growth->latest_pid, 1), MOST_HELPERS_PER_LOOK);
    if (bytes / most_children > HELPER_COMMAND_BYTES)
        reading.ended += bytes;
    growth->latest_pid = latest_pid;
    for (size_t i = 0; i < growth->children.count; i++)
        reading.living += growth->children.items[i].growth;
    return reading;
}
