/* What the parts of the reader share: its state, and a cursor over the fields of a line. */
#pragma once

#include "attach/trace/reader.h"

/* Live blocks of one kind that were born in one tick. */
struct block_run {
    uint32_t birth, older;
    uint64_t count;
};

/* The trace's own numbers for things, mapped to the catalog's. */
struct profile_state {
    ARRAY(uint32_t) strings, threads;
    uint32_t first_address;
    ARRAY(struct block) kinds;
    ARRAY(uint32_t) newest_runs; /* By kind, with inferred ages. */
    ARRAY(struct block_run) runs;
    uint32_t spare_run;
    uint64_t latest_kind; /* Plus one. */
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
    uint64_t names_warning_count;
    bool has_ended, has_wrong_total, in_command;
    ARRAY(char) partial_line, text;
    uint64_t stored_bytes; /* What the text so far took in its file. */
    uint64_t cost;         /* Roughly the memory that its lines other than events ask for. */

    uint64_t relisted_bytes; /* The lines that only list a module again, which ask for none. */
    bool line_relists;

    /* A trace's nodes and addresses are consecutive in the catalog, after these. */
    uint32_t first_node;
    ARRAY(uint32_t) first_sites; /* Of the heap, by stack. Most stacks have no other. */
    struct index site_index;
    ARRAY(uint32_t) later_sites; /* By site_index. */
    struct profile_state profile;
    struct module_state modules;
    struct raw_state *raw;
};

struct line_type {
    const char *tag;
    bool (*parse)(struct reader *reader);
    bool is_event;
};

/* Each ends with an entry that has no tag. */
extern const struct line_type common_lines[], profile_lines[], raw_lines[];

/* Reads the run of allocations and frees at the cursor. It stops before a line that it cannot read quickly. */
bool profile_read_events(struct reader *reader, const char *end);
void profile_deinit(struct profile_state *profile);
bool modules_parse_executable(struct reader *reader);
bool modules_parse_module(struct reader *reader);
bool modules_parse_build_id(struct reader *reader);
bool modules_parse_node(struct reader *reader);
void modules_deinit(struct module_state *modules);
void raw_destroy(struct raw_state *raw);

/* A digit's value plus one, or 0. */
extern const uint8_t hex_digits[256];

/* Takes the next field if it is a number. */
static inline bool scan_number(const char **cursor, uint64_t *number)
{
    const char *at = *cursor;
    if (*at++ != ' ' || !hex_digits[(uint8_t)*at])
        return false;
    uint64_t value = 0;
    for (unsigned digit; (digit = hex_digits[(uint8_t)*at]); at++)
        value = value << 4 | (digit - 1);
    if (at - *cursor > 17 || (uint8_t)*at > ' ')
        return false;
    *cursor = at;
    *number = value;
    return true;
}

/* These set the reader's error when they fail. `what` names the field for it. */
bool field_number(struct reader *reader, const char *what, uint64_t most, uint64_t *number);
bool field_optional_number(struct reader *reader, const char *what, uint64_t most, uint64_t *number);
bool field_reference(struct reader *reader, const char *what, size_t defined, uint32_t *number);
bool field_node(struct reader *reader, uint32_t *node);
bool field_is_next(const struct reader *reader);

/* The texts are decoded, and valid until the next one is taken. */
const char *field_word(struct reader *reader);
const char *field_text(struct reader *reader);
const char *field_string(struct reader *reader, bool is_last); /* NULL on error. */

/* Sets the site's stack from the node. */
bool reader_add_site(struct reader *reader, uint32_t node, struct site site, uint32_t *number);
void reader_add_build_id(struct reader *reader, uint32_t module, const char *build_id);
void reader_add_warning(struct reader *reader, enum warning_topic topic, const char *text);
bool reader_reject_total(struct reader *reader);
bool reader_reject_as_foreign(struct reader *reader);

/* reader_feed() for a caller that sets `stored_bytes`. */
bool reader_take_text(struct reader *reader, const char *text, size_t size, struct error *error);

/* Hands the sink the events of the last `count` lines. */
bool reader_apply(struct reader *reader, const struct trace_event *events, size_t count);
