#include "attach/process/process.h"

#include "attach/base/clock.h"
#include "attach/process/diagnosis.h"
#include "attach/process/procfs.h"

#include <bsd/string.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/kcmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int open_directory(pid_t pid)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", pid);
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

pid_t process_find_live_thread(const struct process *process)
{
    if (procfs_thread_is_alive(process, process->pid))
        return process->pid;
    pid_array threads = {0};
    process_list_threads(process, &threads);
    pid_t found = 0;
    for (size_t i = 0; i < threads.count && !found; i++)
        if (procfs_thread_is_alive(process, threads.items[i]))
            found = threads.items[i];
    free(threads.items);
    return found;
}

/* The child of a vfork shares its parent's memory until it executes a program, so that is waited for. */
static bool wait_for_own_memory(pid_t pid, pid_t parent, struct error *error)
{
    for (uint64_t deadline = clock_now() + SECOND; syscall(SYS_kcmp, pid, parent, KCMP_VM, 0, 0) == 0;) {
        if (clock_now() > deadline) {
            error_set(error, "it shares the memory of its parent, process %d", parent);
            return error_set_remedy(error, "attach to that process");
        }
        clock_sleep(MILLISECOND);
    }
    return true;
}

static bool identify(struct process *process, struct error *error)
{
    char *status = procfs_read(process->directory, "status");
    if (!status)
        return diagnose_missing(process->pid, error);
    pid_t leader = (pid_t)procfs_number(status, "Tgid", 0);
    pid_t parent = (pid_t)procfs_number(status, "PPid", 0);
    process->uid = (uid_t)procfs_number(status, "Uid", 1);
    process->gid = (gid_t)procfs_number(status, "Gid", 1);
    free(status);
    if (leader != process->pid) {
        close(process->directory);
        process->pid = leader;
        process->directory = open_directory(leader);
    }

    struct task_stat stat;
    if (!procfs_read_thread_stat(process, process->pid, &stat))
        return diagnose_missing(process->pid, error);
    strlcpy(process->name, stat.name, sizeof process->name);
    process->start_time = stat.start_time;
    if (stat.flags & TASK_IN_KERNEL) {
        error_set(error, "it is a kernel thread, which has no heap");
        return error_set_remedy(error, "give the pid of a program; kmemleak finds leaks in the kernel");
    }
    if (!wait_for_own_memory(leader, parent, error))
        return false;
    if (!process_find_live_thread(process)) {
        error_set(error, "it has already exited, and is a zombie");
        return error_set_remedy(error, "give the pid of a running process");
    }
    return true;
}

/* For a process whose mem file is closed to us. */
static ssize_t copy_by_pid(const struct process *process, uint64_t address, const void *buffer, size_t size, long call)
{
    const struct {
        uint64_t address, size;
    } ours = {(uintptr_t)buffer, size}, theirs = {address, size};
    ssize_t count = syscall(call, process->pid, &ours, 1, &theirs, 1, 0);
    return count < 0 && errno == ESRCH ? syscall(call, process_find_live_thread(process), &ours, 1, &theirs, 1, 0)
                                       : count;
}

/* The kernel applies the same test to either way in as to ptrace itself. The file also has an owner and a mode. */
static bool open_memory(struct process *process)
{
    process->memory = process_open_entry(process, "mem", O_RDWR);
    if (process->memory >= 0 || errno != EACCES)
        return process->memory >= 0;
    char byte = 0;
    if (copy_by_pid(process, 0, &byte, 1, SYS_process_vm_readv) < 0 && errno != EFAULT)
        return false;
    process->lacks_memory_file = true;
    process->memory = process_open_entry(process, "maps", O_RDONLY);
    return process->memory >= 0;
}

bool process_open(struct process *process, pid_t pid, struct error *error)
{
    *process = (struct process){.pid = pid, .directory = open_directory(pid), .memory = -1};
    if (identify(process, error)) {
        if (open_memory(process))
            return true;
        diagnose_refusal(process, errno, error);
    }
    process_close(process);
    return false;
}

void process_close(struct process *process)
{
    if (process->directory >= 0)
        close(process->directory);
    if (process->memory >= 0)
        close(process->memory);
    process->directory = process->memory = -1;
}

bool process_add_context(const struct process *process, const char *action, struct error *error)
{
    if (!process->name[0])
        return error_add_context(error, "%s %d", action, process->pid);
    return error_add_context(error, "%s %d (%s)", action, process->pid, process->name);
}

enum process_state process_state(const struct process *process)
{
    /* Either file reads as empty once the address space is gone. A maps file fails once its thread has been collected.
     */
    char byte;
    ssize_t count = pread(process->memory, &byte, 1, 0);
    if (count < 0 && process->lacks_memory_file)
        return process_find_live_thread(process) ? PROCESS_RUNNING : PROCESS_EXITED;
    if (count != 0)
        return PROCESS_RUNNING;
    return process_find_live_thread(process) ? PROCESS_EXECED : PROCESS_EXITED;
}

char *process_command_line(const struct process *process)
{
    size_t size = 0;
    char *text = procfs_read_descriptor(process_open_entry(process, "cmdline", O_RDONLY), &size);
    while (size && !text[size - 1])
        size--;
    if (!size) {
        free(text);
        return xstrdup(process->name);
    }
    for (size_t i = 0; i < size; i++)
        if (!text[i])
            text[i] = ' ';
    return text;
}

char *process_executable_path(const struct process *process)
{
    int executable = process_open_entry(process, "exe", O_PATH);
    if (executable < 0)
        return xstrdup(process->name);
    char *path = procfs_descriptor_path(executable);
    close(executable);
    return path ? path : xstrdup(process->name);
}

static ssize_t read_memory(const struct process *process, uint64_t address, void *buffer, size_t size)
{
    return process->lacks_memory_file ? copy_by_pid(process, address, buffer, size, SYS_process_vm_readv)
                                      : pread(process->memory, buffer, size, (off_t)address);
}

bool process_read(const struct process *process, uint64_t address, void *buffer, size_t size)
{
    return read_memory(process, address, buffer, size) == (ssize_t)size;
}

bool process_write(const struct process *process, uint64_t address, const void *buffer, size_t size)
{
    /* Unlike the file, the pid would lead into a program that has been executed since. */
    if (process->lacks_memory_file)
        return process_state(process) == PROCESS_RUNNING &&
               copy_by_pid(process, address, buffer, size, SYS_process_vm_writev) == (ssize_t)size;
    return pwrite(process->memory, buffer, size, (off_t)address) == (ssize_t)size;
}

bool process_read_string(const struct process *process, uint64_t address, char *buffer, size_t size)
{
    /* The read comes up short where the mapping ends. */
    ssize_t count = read_memory(process, address, buffer, size - 1);
    buffer[count > 0 ? count : 0] = '\0';
    return count > 0;
}

int process_open_entry(const struct process *process, const char *name, int flags)
{
    /* The link goes with the main thread's memory, and is much quicker to read than its state. */
    bool has_memory = readlinkat(process->directory, "exe", &(char){0}, 1) > 0;
    pid_t thread = has_memory ? process->pid : process_find_live_thread(process);
    if (thread == process->pid)
        return openat(process->directory, name, flags | O_CLOEXEC);

    /* An exited main thread has no memory or files. /proc/TID has them all; task/TID lacks map_files. */
    int directory = thread ? open_directory(thread) : -1;
    int entry = -1, cause = ESRCH;
    if (directory >= 0 && procfs_thread_is_alive(process, thread)) {
        entry = openat(directory, name, flags | O_CLOEXEC);
        cause = errno;
    }
    if (directory >= 0)
        close(directory);
    errno = cause;
    return entry;
}

int process_open_root(const struct process *process)
{
    return process_open_entry(process, "root", O_PATH | O_DIRECTORY);
}

void process_list_threads(const struct process *process, pid_array *threads)
{
    procfs_list_numbers(openat(process->directory, "task", O_RDONLY | O_DIRECTORY | O_CLOEXEC), threads);
}
