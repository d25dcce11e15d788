/* Reads a trace of any kind, ours or heaptrack's, in one pass and in pieces of any size. */
#pragma once

#include "attach/trace/input.h"
#include "attach/trace/trace.h"

struct reader;

struct reader *reader_create(struct catalog *catalog, const struct reader_options *options,
                             const struct trace_sink *sink);
void reader_destroy(struct reader *reader);

const struct trace *reader_trace(const struct reader *reader);

/* Takes more of the trace's text, which may end anywhere. An error names the line, and ends the reader's use. */
bool reader_feed(struct reader *reader, const char *text, size_t size, struct error *error);

/* The same for text that was decompressed. `position` is how far its file has been read, which bounds what the text may
 * ask for. */
bool reader_feed_from_file(struct reader *reader, const char *text, size_t size, uint64_t position,
                           struct error *error);

/* Puts the number of the line that could not be read before the message of an input that failed. Returns false. */
bool reader_locate_failure(const struct reader *reader, struct error *error);

/* Feeds one piece of an input. `at_end` says that there was none, for now. */
bool reader_pull(struct reader *reader, struct input *input, bool *at_end, struct error *error);

/* No more will come, so a trace that is still recording becomes cut. `is_cut` says that the text's container ended
 * early. */
bool reader_finish(struct reader *reader, bool is_cut, struct error *error);

/* Visits the blocks that are live now. Only raw traces have any to show. */
void reader_visit_blocks(const struct reader *reader, block_visitor *visit, void *context);
