/* Reports on the live heap while it is being recorded: pprof files at intervals, and the top leaks at the end. */
#pragma once

#include "attach/write/profile_writer.h"
#include "track/journal.h"

struct snapshots {
    struct journal *journal;
    struct profile_writer *writer;
    struct scribe *scribe;
    char *stem; /* Of the files' names. */
    unsigned count;
    atomic_bool is_writing;
    char *_Atomic failure; /* Of the first file that could not be written. */
};

/* Writes STEM.NNNNNN.pb.gz on the scribe's thread. Does nothing while the previous one is being written. */
void snapshots_write_pprof(struct snapshots *snapshots);

/* Prints on the scribe's thread, so the stream is not to be used until the scribe has finished. */
void snapshots_print_leaks(struct snapshots *snapshots, FILE *stream, bool color);
