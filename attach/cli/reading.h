/* What the commands that read traces share: their filters, the reading itself, and their output files. */
#pragma once

#include "attach/analysis/patterns.h"
#include "attach/cli/print.h"
#include "attach/output/file.h"
#include "attach/output/view.h"

struct reading {
    const struct arguments *arguments;
    struct catalog catalog;
    struct naming naming;
    struct analysis_options options; /* A command may add to these before it reads. */
    struct view view;                /* On standard output. */
    struct result result, before;    /* `before` is the first trace of a diff, or the baseline. */
    pattern_list suppressions;
    int sysroot_fd;
};

/* Sets up a reading, calls `run`, and returns the exit status. */
int reading_run(const struct arguments *arguments, int (*run)(struct reading *reading));

/* These print their own errors. */
bool reading_load(struct reading *reading, const char *const *paths, size_t count, struct result *result);

/* Fails if a trace lacks a mark of the window. */
bool reading_has_window(const struct result *result);

/* Refuses to replace any input, and without --force any other recording. */
struct output_file *reading_create_output(const struct reading *reading, const char *path,
                                          enum compression compression);

/* Commits the file if `keep`, else discards it. Returns whether it was kept. */
bool reading_close_output(struct output_file *file, bool keep);
