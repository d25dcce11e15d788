/* One recording, as the target sees it: from the opening of a channel to its release. */
#pragma once

#include "inject/patch.h"
#include "inject/pool.h"

/* Which of the channel's ranges of own memory describes what. */
enum own_range_index {
    OWN_VARIABLES,
    OWN_SAMPLES,
    OWN_THREAD_STATES,
    OWN_UNWINDERS = OWN_THREAD_STATES + MAX_POOL_BLOCKS,
    OWN_WRITER = OWN_UNWINDERS + MAX_POOL_BLOCKS, /* And those that follow. */
};

/* Guarded by process_lock(). */
extern struct session {
    struct channel *channel;
    struct channel_settings settings; /* A copy that only this library can write. */
    uint64_t id;
    uint32_t pid;
} session __attribute__((visibility("hidden")));

/* These return a negative errno on failure. */

/* Makes a channel, and returns its descriptor. */
long session_open(void);

/* Hooks the program for the channel that this thread opened, or releases it. These two need the load lock. */
long session_start(struct patch_choices choices, bool is_program_start);
long session_stop(void);

/* Opens a channel, offers it in the lobby, and starts if a recorder takes it. */
void session_start_through(struct lobby *lobby);

/* Ends the parent's recording in a child, and begins the child's own if children are recorded. */
void session_notice_fork(void);

/* The channel had no room for an event: counts it as lost, or stops recording if no one reads any more. */
void session_notice_refusal(struct channel *channel);

void session_notice_exit(void);
void session_warn(enum channel_warning warning);
