/*
 * Reports on the live heap while it is being recorded: pprof files at intervals, and the top leaks at the end. The
 * recording's thread, which alone calls these functions, only copies counters. A thread of their own does the rest.
 */
#pragma once

#include "attach/trace/trace.h"
#include "attach/write/profile_writer.h"

#include <stdio.h>

/* The files are named after the trace. The writer must outlive the snapshots. */
struct snapshots *snapshots_create(struct profile_writer *writer, const char *trace_path);

/* Waits for the last file. Returns why the first that failed could not be written, or NULL. The caller frees that. */
char *snapshots_destroy(struct snapshots *snapshots);

/* They are told all that the trace is told, so that they carry the same caveats as a report of it. */
void snapshots_note_warning(struct snapshots *snapshots, enum warning_topic topic, const char *text);
void snapshots_note_reading(struct snapshots *snapshots, enum memory_reading reading, uint64_t bytes);
void snapshots_end_tick(struct snapshots *snapshots);

/* Starts to write STEM.NNNNNN.pb.gz. Does nothing while the previous one is being written. */
void snapshots_write_pprof(struct snapshots *snapshots, const struct trace_facts *facts);

/* Prints the caveats, the totals and the top leaks. The noted warnings are left out: the stream has those already. */
void snapshots_print_summary(struct snapshots *snapshots, const struct trace_facts *facts, FILE *stream, bool color);

/* Prints only the caveats about growth outside the recorded heap, which takes no copy of the heap. */
void snapshots_print_other_growth(struct snapshots *snapshots, const struct trace_facts *facts, FILE *stream,
                                  bool color);
