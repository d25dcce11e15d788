/* Creates a trace's file without ever losing another. */
#pragma once

#include "attach/base/error.h"

#include <sys/types.h>

struct trace_file {
    char *path; /* Absolute, or "-". */
    int fd;
    bool is_new, is_regular;
};

enum when_taken { TAKEN_FAIL, TAKEN_REPLACE, TAKEN_NUMBER };

/* The name for a process's trace. Without a pattern, the default. A pattern without %p gets one if `needs_pid`. */
char *trace_file_name(const char *pattern, const char *process_name, pid_t pid, bool raw, bool needs_pid);

/* The path without ".zst" and ".raw". The caller frees it. */
char *trace_file_stem(const char *path);

bool trace_file_is_compressed(const struct trace_file *file);

/* A file that is to be replaced keeps its contents until trace_file_claim(). */
bool trace_file_open(struct trace_file *file, const char *name, enum when_taken when_taken, struct error *error);
void trace_file_claim(struct trace_file *file);

/* Also removes a new file that was never claimed. Closing twice is harmless. */
void trace_file_close(struct trace_file *file);
