/* Writes the lines of a trace. Only the lines of single events, which must be fast, are put together elsewhere. */
#pragma once

#include "track/base/module.h"
#include "track/format/fd_writer.h"
#include "track/format/trace_format.h"

struct trace_header {
    enum trace_kind kind;
    uint64_t pid, start_unix_ms;
    const char *name, *command_line;
    bool attached;
    uint64_t sample_interval;
};

void trace_write_header(struct fd_writer *out, const struct trace_header *header);

/* Lines that have no field, one number, or one text. */
void trace_write_tag(struct fd_writer *out, const char *tag);
void trace_write_number(struct fd_writer *out, const char *tag, uint64_t number);
void trace_write_text(struct fd_writer *out, const char *tag, const char *text);
void trace_write_string(struct fd_writer *out, const char *tag, const char *text); /* With its length before it. */

void trace_write_warning(struct fd_writer *out, enum warning_topic topic, const char *text);
void trace_write_end(struct fd_writer *out, enum end_reason reason, const char *cause); /* `cause` may be NULL. */

/* `frame` is the number of an address, or in a raw trace the frame's word. */
void trace_write_node(struct fd_writer *out, uint64_t frame, uint64_t parent);

/* Only in profiles and summaries. Texts are given by the numbers of their strings. */
struct frame_fields {
    uint64_t function, file, line;
};

enum { MAX_FRAMES_PER_ADDRESS = 64 };

void trace_write_module_place(struct fd_writer *out, uint64_t path, const struct module *module);
void trace_write_address(struct fd_writer *out, uint64_t ip, uint64_t module_path, const struct frame_fields *frames,
                         size_t count);

struct kind_fields {
    uint64_t bytes, node, thread;
    uint64_t size, count; /* Written only in a sampled trace. */
};

void trace_write_kind(struct fd_writer *out, const struct kind_fields *kind, bool is_sampled);

struct change_fields {
    uint64_t node, thread, age, allocations, bytes, frees, freed;
    uint64_t temporary, missed; /* Of blocks. */
    uint64_t protection, flags; /* Of mappings. */
    uint64_t variances[4];      /* Of the four sums in a sampled summary. */
};

void trace_write_change(struct fd_writer *out, const struct change_fields *change, bool is_sampled);
void trace_write_mapping_change(struct fd_writer *out, const struct change_fields *change);

/* Only in raw traces. */
void trace_write_module(struct fd_writer *out, const struct module *module);
void trace_write_thread_name(struct fd_writer *out, uint64_t tid, const char *name);
