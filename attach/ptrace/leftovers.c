#include "attach/ptrace/leftovers.h"

#include "attach/process/descriptor.h"
#include "attach/process/procfs.h"
#include "track/channel/control.h"
#include "track/channel/entry_plan.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_leftover(const struct process *process, int folder, int descriptor)
{
    char name[32];
    snprintf(name, sizeof name, "%d", descriptor);
    char *link = procfs_read_link(folder, name);
    bool is_ours = link && (strcmp(link, "/memfd:" LIBRARY_MEMFD_NAME " (deleted)") == 0 ||
                            strcmp(link, "/memfd:" CHANNEL_MEMFD_NAME " (deleted)") == 0 ||
                            strcmp(link, "/memfd:" PAD_MEMFD_NAME " (deleted)") == 0);
    free(link);
    /* One that is kept across exec was put there on purpose, for children to preload. */
    return is_ours && descriptor_read_flags(process, descriptor) & O_CLOEXEC;
}

void leftovers_find(const struct process *process, pid_array *descriptors)
{
    /* In another heapattach's recorder, such descriptors are in use. */
    int folder = strcmp(process->name, "heapattach") == 0 ? -1 : process_open_entry(process, "fd", O_RDONLY);
    if (folder < 0)
        return;
    pid_array all = {0};
    procfs_list_numbers(fcntl(folder, F_DUPFD_CLOEXEC, 0), &all);
    for (size_t i = 0; i < all.count; i++)
        if (is_leftover(process, folder, all.items[i]))
            ARRAY_PUSH(descriptors, all.items[i]);
    free(all.items);
    close(folder);
}

void leftovers_close(struct remote *remote, const pid_array *descriptors)
{
    const struct process *process = remote->tracee->process;
    int folder = descriptors->count ? process_open_entry(process, "fd", O_RDONLY) : -1;
    if (folder < 0)
        return;
    for (size_t i = 0; i < descriptors->count; i++)
        if (is_leftover(process, folder, descriptors->items[i]))
            remote_syscall(remote, SYS_close, ARGUMENTS((uint64_t)descriptors->items[i]));
    close(folder);
}
