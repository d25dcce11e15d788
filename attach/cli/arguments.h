/* The command line, parsed and checked. What was not given holds its default from options.c, or else zero. */
#pragma once

#include "attach/base/error.h"
#include "attach/base/memory.h"
#include "attach/entries/inventory.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* The value of a limit of `check` that was not given. */
#define NO_LIMIT UINT64_MAX

typedef ARRAY(const char *) string_list;

/* Sizes are in bytes and times in nanoseconds. A choice is a string, spelled as in options.c. */
struct arguments {
    const struct command *command; /* NULL only with `help` or `version`. */
    bool help, version;

    ARRAY(pid_t) pids;  /* Positive and distinct. */
    string_list traces; /* "-" is standard input. */
    char **program;     /* What `run` starts: a NULL-terminated argv. */

    const char *output, *color;
    bool force, mmap;
    string_list debug_dirs, hook_allocs, hook_frees;

    /* Recording. */
    named_function_list named_functions; /* What `hook_allocs` and `hook_frees` say. */
    const char *mark, *on_full;
    bool foreground, children, raw, summary, ignore_seccomp;
    uint64_t until_exit, duration, timeout, every, sample, max_size, max_memory, depth;

    /* Reading. `since` and `until` hold a TIME or a mark's label. */
    const char *html, *junit, *baseline, *sysroot, *since, *until;
    const char *by, *group_by, *tree, *format;
    bool json, no_fold, no_trace_suppressions, histogram, timeline, heap_only;
    string_list threads, matches, suppressions;
    uint64_t top, frames, min_age;
    uint64_t max_growth, max_leaked, max_peak, max_allocations, max_rss_growth;
};

/* Fails on wrong usage. The result points into argv, and needs arguments_deinit() either way. */
bool arguments_parse(struct arguments *arguments, int argc, char **argv, struct error *error);
void arguments_deinit(struct arguments *arguments);
