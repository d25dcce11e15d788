/*
 * Starts and stops the library in a running process, on one thread borrowed at a safe point.
 *
 * Any thread may call these, for several targets at once, and the target may be a child of the caller: its exit
 * status stays there to be collected. The caller must not wait for the target (or for any child) meanwhile, as that
 * would take the ptrace stops. Errors give cause and remedy; the caller adds "cannot attach to PID (NAME)".
 */
#pragma once

#include <stdatomic.h>

#include "attach/process/process.h"

struct injection_options {
    uint64_t timeout_ms; /* How long to look for a safe point. */
    bool ignore_seccomp; /* Go ahead under a filter that cannot be read. */
    const void *library; /* The bytes of libheapattach.so. Stopping does not need them. */
    size_t library_size;
    const atomic_bool *cancel; /* Ends the search, though never a call in progress. May be NULL. */
};

/* Both run on the caller's thread. */
struct injection_callbacks {
    /* Runs before any thread is stopped. Unless it leaves the hash 0, starting fails if program_hash_loaded() no longer
     * gives that. */
    bool (*plan)(void *context, uint64_t *modules_hash, struct error *error);
    /*
     * Runs while the target's thread is borrowed, so it must be quick. It owns `descriptor`, our side of the channel's
     * memfd. If the start has to be repeated it runs again, with a channel that replaces the earlier one.
     */
    bool (*take_channel)(void *context, int descriptor, struct error *error);
    void *context;
};

struct injection_outcome {
    uint64_t pause_us;
    bool has_other_modules;
    uint64_t patch_list; /* Where the library lists the entries that it has had patched. */
};

/* Loads the library unless it is there, opens a channel and installs the hooks. */
bool injection_start(const struct process *process, const struct injection_options *options,
                     struct injection_callbacks callbacks, struct injection_outcome *outcome, struct error *error);

/* Removes the hooks and the channel. Succeeds at once if the library is not there, or the program has gone. */
bool injection_stop(const struct process *process, const struct injection_options *options, struct error *error);

struct injection_presence {
    bool library, channel, patches;
    bool channel_of_another_version;
};

/* What of ours is mapped in the process. Touches nothing. */
struct injection_presence injection_find(const struct process *process);

/* Only the version that installed hooks can remove them. */
void injection_explain_another_version(struct error *error);
