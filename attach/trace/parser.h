/* The reader's state, and what the parsers of its lines share. reader.c calls those in common.c, profile.c and raw.c.
 * They call modules.c, fields.c and parser.c, and nothing calls back. */
#pragma once

#include "attach/base/error.h"
#include "attach/trace/trace.h"

/* A small compressed file must not take all our memory or time. Its lines other than events may cost FREE_COST, and
 * more for each byte of the file. Real traces cost a few dozen for each. */
enum {
    FREE_COST = 64 << 20,
    COST_PER_STORED_BYTE = 200,
    COST_PER_LINE = 16, /* Besides its length. */
    /* Lists of modules that repeat are counted apart, because they compress far better: 300 to 1 is real. */
    RELISTED_PER_STORED_BYTE = 5000,
};

/* Live blocks of one kind that were born in one tick. */
struct block_run {
    uint32_t birth, older;
    uint64_t count;
};

/* The trace's own numbers for things, mapped to the catalog's. */
struct profile_state {
    ARRAY(uint32_t) strings, threads;
    uint32_t first_address; /* The trace's address N is the catalog's first_address + N. */
    ARRAY(struct block) kinds;
    ARRAY(uint32_t) newest_runs; /* By kind. Only when the ages of heaptrack's frees are inferred. */
    ARRAY(struct block_run) runs;
    uint32_t spare_run;
    uint64_t latest_kind; /* Of the latest event plus one, if that was an allocation; else 0. */
    struct index module_index;
    ARRAY(uint64_t) biases;
};

struct loaded_module {
    uint32_t path, build_id;
    uint64_t bias, start, end;
    struct symbol_file *file; /* Opened on first use. */
};

/* Of a raw trace. */
struct module_state {
    uint32_t executable;
    ARRAY(struct loaded_module) loaded;
    uint64_t generation; /* Changes with `loaded`. */
    uint64_t list;       /* Counts the lines that forget all modules. */
    struct index line_index;
    ARRAY(uint64_t) latest_lists; /* By line_index: the list that a module's line was last in. */
    bool is_relisted;             /* The latest module was in an earlier list, and its build id may follow. */
    struct index build_index, loss_index, segment_index, ip_index;
    ARRAY(uint32_t) addresses; /* By ip_index. */
};

struct reader {
    /* The cursor. The line always ends in a newline, which no field function passes. */
    const char *at;
    struct trace_sink sink;
    struct trace trace;
    struct reader_options options;
    struct error *error;

    uint64_t line_number, file_version;
    bool has_ended, has_wrong_total, in_command;
    ARRAY(char) partial_line, text;
    uint64_t stored_bytes;   /* What the text so far took in its file. */
    uint64_t cost;           /* Roughly the memory that its lines other than events ask for. */
    uint64_t relisted_bytes; /* The lines that only list a module again, which ask for none. */

    /* The catalog may hold other traces too. This trace's node N is the catalog's first_node + N. */
    uint32_t first_node;
    ARRAY(uint32_t) first_sites; /* Of the heap, by stack. Most stacks have no other. */
    struct index site_index;
    ARRAY(uint32_t) later_sites; /* By site_index. */
    struct profile_state profile;
    struct module_state modules;
    struct raw_state *raw;
};

/* A table of these ends with one that has no tag. */
struct line_type {
    const char *tag;
    bool (*parse)(struct reader *reader);
    bool is_event;
};

/* Sets the site's stack from the node. */
bool reader_add_site(struct reader *reader, uint32_t node, struct site site, uint32_t *number);
void reader_add_build_id(struct reader *reader, uint32_t module, const char *build_id);
bool reader_reject_total(struct reader *reader);
bool reader_reject_as_bomb(struct reader *reader);
bool reader_reject_as_foreign(struct reader *reader);

/* Hands the sink the events of the last `count` lines. */
bool reader_apply(struct reader *reader, const struct trace_event *events, size_t count);
