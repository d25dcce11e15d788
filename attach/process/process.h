/* Another process, seen through /proc without disturbing it. Once it is open, any thread may use it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "attach/base/error.h"
#include "attach/base/memory.h"

/* The descriptors pin the process and its program, so that a reused pid is never taken for it. */
struct process {
    pid_t pid;
    char name[64];       /* Chosen by the process: escape it before showing it. */
    uint64_t start_time; /* In clock ticks since boot. With the pid, it names the process for good. */
    uid_t uid;           /* Effective. */
    gid_t gid;
    int directory; /* /proc/PID */
    int memory;    /* The address space of the program that ran at process_open(). */

    /* With CAP_SYS_PTRACE alone, another user's mem file is closed to us. `memory` is then its maps file. */
    bool lacks_memory_file;
};

enum process_state { PROCESS_RUNNING, PROCESS_EXITED, PROCESS_EXECED };

typedef ARRAY(pid_t) pid_array;

/*
 * A thread id opens its process. Succeeds only for a caller who may trace it; otherwise the error has the cause and
 * the remedy, and `pid` and `name` are filled in as far as known, for the caller's "cannot attach to" context.
 */
bool process_open(struct process *process, pid_t pid, struct error *error);
void process_close(struct process *process);

/* Puts "ACTION PID (NAME): " before the message, also after a failed open or a close. Returns false. */
bool process_add_context(const struct process *process, const char *action, struct error *error);

/* One system call while the process runs. After an exec, open the process again. */
enum process_state process_state(const struct process *process);

/* The caller frees these. Arguments are joined by spaces. Both fall back on the name. */
char *process_command_line(const struct process *process);
char *process_executable_path(const struct process *process);

/* These copy all `size` bytes or fail. Writing may take no notice of page protections. */
bool process_read(const struct process *process, uint64_t address, void *buffer, size_t size);
bool process_write(const struct process *process, uint64_t address, const void *buffer, size_t size);

/* Cuts the string to fit, and always ends it. */
bool process_read_string(const struct process *process, uint64_t address, char *buffer, size_t size);

/* These return a close-on-exec descriptor, or -1 with errno set. They work after the main thread has exited. */
int process_open_entry(const struct process *process, const char *name, int flags); /* /proc/PID/NAME */
int process_open_root(const struct process *process);                               /* O_PATH */

/* The main thread unless that has exited. 0 when there is none. */
pid_t process_find_live_thread(const struct process *process);

/* These append to the array. Descendants come parents first, without zombies. */
void process_list_threads(const struct process *process, pid_array *threads);
void process_list_descendants(const struct process *process, pid_array *descendants);
