#include "attach/process/descendants.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

static bool is_alive(pid_t pid)
{
    /* An exited main thread counts as one, so any more are running. */
    char *status = procfs_read(AT_FDCWD, "/proc/%d/status", pid);
    char state = 'Z';
    sscanf(procfs_field(status, "State"), " %c", &state);
    bool alive = (state != 'Z' && state != 'X') || procfs_number(status, "Threads", 0) > 1;
    free(status);
    return alive;
}

static void list_children(int directory, const char *tasks, pid_array *children)
{
    pid_array threads = {0};
    procfs_list_numbers(openat(directory, tasks, O_RDONLY | O_DIRECTORY | O_CLOEXEC), &threads);
    for (size_t i = 0; i < threads.count; i++) {
        char *text = procfs_read(directory, "%s/%d/children", tasks, threads.items[i]);
        char *next = text;
        for (pid_t child; next && (child = (pid_t)strtol(next, &next, 10)) > 0;)
            if (is_alive(child))
                ARRAY_PUSH(children, child);
        free(text);
    }
    free(threads.items);
}

void process_list_descendants(const struct process *process, pid_array *descendants)
{
    size_t next = descendants->count;
    list_children(process->directory, "task", descendants);
    for (; next < descendants->count; next++) {
        char tasks[32];
        snprintf(tasks, sizeof tasks, "/proc/%d/task", descendants->items[next]);
        list_children(AT_FDCWD, tasks, descendants);
    }
}

bool descendant_read_stat(pid_t pid, struct task_stat *stat)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    return procfs_read_stat(AT_FDCWD, path, stat);
}

uint64_t descendant_anonymous_size(pid_t pid)
{
    char *status = procfs_read(AT_FDCWD, "/proc/%d/status", pid);
    uint64_t size = (uint64_t)(procfs_number(status, "RssAnon", 0) + procfs_number(status, "VmSwap", 0)) * 1024;
    free(status);
    return size;
}

uint64_t descendant_notable_growth(pid_t pid)
{
    struct task_stat stat;
    if (!descendant_read_stat(pid, &stat))
        return 0;
    /* A fork's size includes the pages that it shares with its parent. Those that it has touched are its own. */
    uint64_t size = descendant_anonymous_size(pid);
    if (stat.flags & TASK_FORKED_WITHOUT_EXEC)
        size = MIN(size, stat.faults * (uint64_t)getpagesize());
    return size - MIN(size, HELPER_COMMAND_BYTES);
}
