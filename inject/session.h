/* The state of the current recording, as the hooks need it. lifecycle.h begins and ends it. */
#pragma once

#include "inject/pool.h"
#include "inject/process.h"
#include "track/format/trace_format.h"
#include "track/target/buffer.h"

/* Which of the channel's ranges of own memory describes what. */
enum own_range_index {
    OWN_VARIABLES,
    OWN_SAMPLES,
    OWN_THREAD_STATES,
    OWN_UNWINDERS = OWN_THREAD_STATES + MAX_POOL_BLOCKS,
    OWN_WRITER = OWN_UNWINDERS + MAX_POOL_BLOCKS, /* And those that follow. */
};

/* Guarded by process_lock(). */
extern struct target_session {
    struct channel_writer *_Atomic writer;
    struct channel *channel;               /* The writer's. */
    struct channel_settings settings;      /* A copy that only this library can write. */
    struct offer_page *_Atomic offer_page; /* Where children offer their channels, if they are recorded. */
    uint64_t id;
    uint32_t pid;
    _Atomic bool forbids_channels; /* A seccomp filter would not let a child open one. */

    /* What the hooks need from the layers above them. */
    void (*take_over_child)(void);
    /* Completes the trace when the library is alone. */
    void (*_Atomic finish_trace)(enum end_reason reason, bool joins_thread);
} session __attribute__((visibility("hidden")));

/* In a child that has not noticed yet: ends the parent's recording, and begins its own if children are recorded. */
static inline void session_notice_fork(void)
{
    if (process_page.phase <= PROCESS_IS_SETTING_UP && session.take_over_child)
        session.take_over_child();
}

/* These two need process_lock(). After them, calls pass straight through the stubs. */
void session_turn_off(void);
void session_give_up(enum channel_state reason);

/* The channel had no room for an event: counts it as lost, or stops recording if no one reads any more. */
void session_notice_refusal(const struct channel_writer *writer);

/* Whether the caller is a child that shares the process's memory, as after vfork. */
bool session_is_in_sharing_child(void);

void session_notice_exit(void);
void session_warn(enum channel_warning warning);
