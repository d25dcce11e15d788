/* What a session is given. */
#pragma once

#include "attach/record/children/offer_listener.h"
#include "attach/record/session/live_trace.h"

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
    int offered_channel;        /* Or -1 to attach. */
    bool is_from_start;         /* No block of the process is older than the recording. */
    bool is_newcomer;           /* The process, or its program, began while its relatives were being recorded. */
    bool needs_named_functions; /* A descendant, or a wrapper that starts them, may lack those that the user has named.
                                 */
    pid_t tree;
    const char *const *earlier_marks; /* Labels, which must outlive the session. It copies the list. */
    size_t earlier_mark_count;
};
