/* Reads a trace of any kind, ours or heaptrack's, in one pass and in pieces of any size. */
#pragma once

#include "attach/trace/input.h"
#include "attach/trace/trace.h"

struct symbol_cache;

struct reader_options {
    /* heaptrack's profiles do not say which block a free ends. With this it is the newest of its size and stack;
     * without, which is faster, all blocks seem to be freed in the tick of their birth. */
    bool infer_ages;
    struct symbol_cache *symbols; /* For raw traces. With NULL their frames have no names. */
    int sysroot_fd;               /* Where their modules are, or -1 for our own root. */
};

struct reader;

struct reader *reader_create(struct catalog *catalog, const struct reader_options *options,
                             const struct trace_sink *sink);
void reader_destroy(struct reader *reader);

const struct trace *reader_trace(const struct reader *reader);

/* Takes more of the trace's text, which may end anywhere. An error names the line, and ends the reader's use. */
bool reader_feed(struct reader *reader, const char *text, size_t size, struct error *error);

/* Feeds one piece of an input. `at_end` says that there was none, for now. */
bool reader_pull(struct reader *reader, struct input *input, bool *at_end, struct error *error);

/* No more will come, so a trace that is still recording becomes cut. `is_cut` says that the text's container ended
 * early. */
bool reader_finish(struct reader *reader, bool is_cut, struct error *error);

/* Visits the blocks that are live now. Only raw traces have any to show. */
typedef void block_visitor(void *context, uint32_t site, uint64_t address, uint64_t size);
void reader_visit_blocks(const struct reader *reader, block_visitor *visit, void *context);
