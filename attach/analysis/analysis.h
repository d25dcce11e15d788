/* The one analysis behind every output. It sees each event of a trace once, and its memory follows the number of
 * stacks, not of events. Feed analysis_reader(), and take what it shows so far with result_add() at any time. */
#pragma once

#include "attach/trace/reader.h"

/* One end of the window. All zeroes is the trace's own start or end. */
struct boundary {
    const char *text; /* As typed. */
    const char *mark; /* A label, or NULL for a time. */
    uint64_t ms;
};

/* A TIME, or else a mark's label. "mark:" before a label says so where it looks like a time. NULL is no boundary. */
struct boundary boundary_parse(const char *text);

struct text_list {
    const char *const *items;
    size_t count;
};

/* Sees what the filters keep, while it is read. Each function is optional. */
struct observer {
    void *context;
    void (*begin)(void *context); /* Before each trace. */
    void (*change)(void *context, const struct trace *trace,
                   const struct site_change *change); /* Born in the window. */
    void (*settle)(void *context);
    void (*tick)(void *context, const struct trace *trace);
    void (*resident)(void *context, const struct trace *trace, uint64_t bytes);
    void (*raw_event)(void *context, const struct trace *trace, const struct raw_event *event);
};

/* All zeroes keeps the whole heap. The texts must outlive the analysis. */
struct analysis_options {
    struct boundary since, until;
    uint64_t min_age_ms;
    struct text_list threads, matches, suppressions;
    bool ignore_trace_suppressions;
    bool mappings;    /* In place of the heap. */
    bool keep_series; /* Each stack's figures over time, and lifetimes in heaptrack's traces too. */
    bool keep_spans;  /* With `keep_series`: when blocks were allocated and freed. */
    struct observer observer;

    /* For raw traces. */
    struct symbol_cache *symbols;
    const int *sysroot_fd;
};

struct analysis;

struct analysis *analysis_create(struct catalog *catalog, const struct analysis_options *options);
void analysis_destroy(struct analysis *analysis);

/* It belongs to the analysis. */
struct reader *analysis_reader(struct analysis *analysis);
