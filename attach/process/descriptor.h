/* The descriptors of another process: what kind of file each stands for, and how calls on it wait. */
#pragma once

#include "attach/process/process.h"

#include <sys/stat.h>

struct descriptor_kind {
    mode_t mode;
    dev_t device;
    uint64_t size;
    int flags; /* As for open. */
    bool is_terminal;
};

/* All zeroes where they cannot be read. */
struct descriptor_settings {
    bool is_stream;                         /* A socket that keeps no bounds between messages. */
    uint64_t least_read;                    /* SO_RCVLOWAT, or a terminal's VMIN. */
    uint64_t receive_timeout, send_timeout; /* In nanoseconds. */
};

bool descriptor_read_kind(const struct process *process, int descriptor, struct descriptor_kind *kind);
struct descriptor_settings descriptor_read_settings(const struct process *process, int descriptor,
                                                    const struct descriptor_kind *kind);

/* As for open, with O_CLOEXEC. 0 if they cannot be read. */
int descriptor_read_flags(const struct process *process, int descriptor);

/* Opens it for reading and writing, if it is a memfd. -1 with errno set on failure. */
int descriptor_open_memfd(const struct process *process, int descriptor);
