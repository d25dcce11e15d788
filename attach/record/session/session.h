/* The recording of one process, on a thread of its own: attaching, tracing, and putting the process back. */
#pragma once

#include "attach/record/session/setup.h"

enum session_phase {
    SESSION_STARTING,
    SESSION_LIVE,
    SESSION_RESTORING,      /* No more events come. */
    SESSION_AWAITING_CLOSE, /* Only with --children: see session_close(). */
    SESSION_CLOSING,
    SESSION_ENDED,
    SESSION_FAILED, /* It never was live. */
};

/* What is left of a session that has failed or ended. The caller frees the remarks and the listener. */
struct session_outcome {
    char *remarks;
    bool is_whole, is_restored, has_execed;
    struct offer_listener *listener;
};

struct session *session_start(const struct session_context *context, const struct session_setup *setup);
enum session_phase session_phase(const struct session *session);
const struct process *session_process(const struct session *session);

/* Once it is live: what to tell the user at once. */
const char *session_warnings(const struct session *session);
struct trace_progress session_progress(struct session *session);

/* How many times the process has collected children that were larger than a helper command. */
size_t session_large_children(const struct session *session);

/* These only ask. The ending's strings must last. */
void session_stop(struct session *session, struct ending ending);
void session_mark(struct session *session, const char *label);
bool session_has_unwritten_marks(const struct session *session);

/* Tells it that its process has run another program, which may be over too soon for it to see. */
void session_notice_exec(struct session *session);

/* Lets it complete the trace, which then says that this many descendants were not recorded. */
void session_close(struct session *session, size_t missed_descendants);

/* After it has failed or ended. */
struct session_outcome session_destroy(struct session *session);
