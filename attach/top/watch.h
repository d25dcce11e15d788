/* A trace that is still growing, and the latest figures taken from it. */
#pragma once

#include "attach/analysis/naming.h"
#include "attach/analysis/result.h"

enum column { COLUMN_LIVE, COLUMN_BLOCKS, COLUMN_GROWTH, COLUMN_ALLOCATIONS, COLUMN_BYTES, COLUMN_COUNT };

struct column_info {
    const char *heading;
    enum metric metric;
    bool is_rate;
};

extern const struct column_info watch_columns[COLUMN_COUNT];

struct readings {
    int64_t of[COLUMN_COUNT];
};

/* Each stack's readings at an earlier time, from which rates follow. */
struct baseline {
    uint64_t ms;
    ARRAY(struct readings) stacks;
};

/* It must not move. */
struct watch {
    struct input *input;
    struct catalog catalog;
    struct naming naming;
    struct analysis *analysis;
    bool is_behind; /* There is more to read already. */

    struct result result; /* These follow watch_update(). */
    struct baseline older, newer;
};

/* A site, or one of a site's stacks. */
struct line {
    uint64_t key;
    uint32_t stack; /* The one that holds most. */
    size_t stack_count;
    int64_t largest;
    double values[COLUMN_COUNT];
    struct figures figures;
};

typedef ARRAY(struct line) line_list;

struct query {
    const char *filter; /* Part of a function's, file's or module's name, in any letter case. */
    enum column order;
    bool has_site; /* Lists the stacks of `site`, a line's key, in place of the sites. */
    uint64_t site;
};

void watch_init(struct watch *watch, struct input *input, struct symbol_cache *symbols);
void watch_deinit(struct watch *watch);

/* Reads what has been written, but returns soon enough for keys to feel prompt. */
bool watch_read(struct watch *watch, struct error *error);

/* Nothing more will be written. A trace that has no end is cut. */
void watch_finish(struct watch *watch);

/* The facts as far as they have been read, which may be further than the result. */
const struct trace_facts *watch_facts(const struct watch *watch);

void watch_update(struct watch *watch);

/* Replaces the contents of `lines`, and returns their sum. */
struct line watch_list(struct watch *watch, const struct query *query, line_list *lines);
