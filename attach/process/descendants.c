/* A process's descendants. */
#include "attach/process/procfs.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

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
