/* The recording of one process, on a thread of its own: attaching, tracing, and putting the process back. */
#pragma once

#include "attach/record/doorkeeper.h"
#include "attach/record/tracing.h"

enum recording_phase { RECORDING_STARTING, RECORDING_LIVE, RECORDING_FINISHING, RECORDING_FAILED, RECORDING_ENDED };

struct recording_setup {
    const struct recording_options *options;
    struct symbol_cache *symbols;
    uint64_t queue_size;
    struct process process; /* The recording takes this, the file and the channel. */
    struct trace_file file;
    int offered_channel; /* From a process that came to a lobby, or -1 to attach. */
    bool is_from_start;  /* No block of the process is older than the recording. */
    pid_t family;
    _Atomic uint32_t *verdict;
    int visitors; /* The pipe for a doorkeeper. */
    int changes;  /* An eventfd, raised when the phase changes or a mark has been written. */
};

/* What is left of a recording that has failed or ended. The caller frees the strings and the doorkeeper. */
struct recording_outcome {
    char *remarks;
    bool is_whole, is_restored, has_execed;
    struct doorkeeper *doorkeeper;
};

struct recording *recording_start(const struct recording_setup *setup);
enum recording_phase recording_phase(const struct recording *recording);
const struct process *recording_process(const struct recording *recording);

/* Once it is live: what to tell the user at once. */
const char *recording_warnings(const struct recording *recording);
struct progress recording_progress(struct recording *recording);

/* These only ask. The ending's strings must last. */
void recording_stop(struct recording *recording, struct ending ending);
void recording_mark(struct recording *recording, const char *label);
bool recording_has_unwritten_marks(const struct recording *recording);

/* Tells it that its process has run another program, which may be over too soon for it to see. */
void recording_notice_exec(struct recording *recording);

/* After it has failed or ended. */
struct recording_outcome recording_destroy(struct recording *recording);
