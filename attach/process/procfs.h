/* The text files of /proc. */
#pragma once

#include "attach/process/process.h"

/* Bits of the flags in a task's stat file. */
enum { TASK_EXITING = 0x4, TASK_FORKED_WITHOUT_EXEC = 0x40, TASK_IN_KERNEL = 0x200000 };

struct task_stat {
    char name[64];
    char state; /* R, S, D, T, t, Z and so on. */
    unsigned flags;
    unsigned processor; /* The one that it last ran on. */
    uint64_t start_time;
    uint64_t faults;
    uint64_t code_start;   /* An address in the executable. */
    uint64_t break_start;  /* Where the heap of brk() begins. */
    uint64_t child_faults; /* Rises with each child that it waits for. */
};

/* These return all of a file with a NUL after it, or NULL with errno set. The caller frees it. `size` may be NULL. */
char *procfs_read_descriptor(int descriptor, size_t *size); /* Closes the descriptor, which may be -1. */
__attribute__((format(printf, 2, 3))) char *procfs_read(int directory, const char *path_format, ...);

bool procfs_read_stat(int directory, const char *path, struct task_stat *stat);

/* The stat file of one thread, or of the main thread if `thread` is the pid. */
bool procfs_read_thread_stat(const struct process *process, pid_t thread, struct task_stat *stat);

/* Fails for a thread that has gone or is on its way out. */
bool procfs_thread_is_alive(const struct process *process, pid_t thread);

/* Appends the entries of a folder whose names are numbers. Closes the descriptor, which may be -1. */
void procfs_list_numbers(int descriptor, pid_array *numbers);

/* What follows "KEY:" in the text of a status file, or "". The text may be NULL. */
const char *procfs_field(const char *status, const char *key);

/* A field's decimal number at a position counted from 0, or its last one if there are fewer. 0 if there is none. */
long procfs_number(const char *status, const char *key, unsigned position);

/* Whether the text of a status file shows one. */
bool procfs_shows_shadow_stack(const char *status);

/* Where a link leads, or NULL. The caller frees it. */
char *procfs_read_link(int directory, const char *path);

/* A new descriptor, with these flags, for the same file. Closes the old one, which may be -1. */
int procfs_reopen(int descriptor, int flags);

/* The path by which a descriptor of ours was opened, or NULL. The caller frees it. */
char *procfs_descriptor_path(int descriptor);
