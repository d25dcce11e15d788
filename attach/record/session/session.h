/* The recording of one process, on a thread of its own: attaching, tracing, and putting the process back. */
#pragma once

#include "attach/record/children/offer_listener.h"
#include "attach/record/session/live_trace.h"

enum session_phase {
    SESSION_STARTING,
    SESSION_LIVE,
    SESSION_RESTORING,      /* No more events come. */
    SESSION_AWAITING_CLOSE, /* Only with --children: see session_close(). */
    SESSION_CLOSING,
    SESSION_ENDED,
    SESSION_FAILED, /* It never was live. */
};

/* What all the sessions of a recorder share. */
struct session_context {
    const struct recording_options *options;
    struct symbol_cache *symbols;
    uint64_t queue_size;
    _Atomic uint32_t *start_decision;
    int offers;  /* The pipe for an offer listener. */
    int changes; /* An eventfd, raised when a phase changes or a mark has been written. */
};

struct session_setup {
    struct process process; /* The session takes this, the file and the channel. */
    struct trace_file file;
    int offered_channel; /* Or -1 to attach. */
    bool is_from_start;  /* No block of the process is older than the recording. */
    bool is_newcomer;    /* The process, or its program, began while its relatives were being recorded. */
    pid_t tree;
    const char *const *earlier_marks; /* Labels, which must outlive the session. It copies the list. */
    size_t earlier_mark_count;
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
