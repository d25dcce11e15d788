/* Measures how much a process's descendants grow while they are not recorded. */
#pragma once

#include "attach/process/process.h"

struct watched_child {
    pid_t pid;
    uint64_t start_time;
    bool is_fork;      /* It has not run a program of its own. */
    uint64_t baseline; /* The anonymous memory that it had before the recording, or has from its parent. */
    uint64_t growth;
    uint64_t own_faults, child_faults;
};

struct child_growth {
    const struct process *process;
    bool follows_living; /* Without this, it only notices the children that the process collects. */
    bool has_seen_children;
    ARRAY(struct watched_child) children;
    uint64_t child_faults; /* The process's own count. */
    uint64_t known_faults; /* Of children that have gone, and that no parent has been seen to collect yet. */
    uint64_t next_search;
    pid_t latest_pid; /* That the system had given out at the last look. */
};

struct child_growth_reading {
    uint64_t living; /* Bytes, of those that are still there. */
    uint64_t ended;  /* The most that those can have held which ended since the last look. */
};

void child_growth_init(struct child_growth *growth, const struct process *process, bool follows_living);
void child_growth_deinit(struct child_growth *growth);

/* Cheap enough to call every few milliseconds, unless it has to be `thorough`. */
struct child_growth_reading child_growth_read(struct child_growth *growth, bool thorough);
