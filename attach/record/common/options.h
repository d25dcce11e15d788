/* How to record. These hold for every process of one command, and outlive its recorder. */
#pragma once

#include "attach/entries/inventory.h"
#include "attach/ptrace/injection.h"
#include "track/drain/drain.h"

struct recording_options {
    const char *output; /* NULL for the default name. */
    bool force;
    enum trace_kind kind;
    struct channel_settings settings;
    uint64_t max_size, max_memory;        /* A memory limit of 0 is chosen to fit the machine. */
    uint64_t snapshot_interval, duration; /* Or 0. */
    pid_t until_exit;                     /* Or 0. */
    struct inventory_request hooks;       /* Its folders of debug files also serve for names. */
    struct injection_options injection;
    bool color;
};
