/* The thread that reads the channel and streams the raw trace when the library is alone. A process has one at most. */
#pragma once

#include "track/format/trace_format.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>

struct libc_functions {
    __typeof__(pthread_create) *create_thread;
    __typeof__(pthread_join) *join_thread;
    __typeof__(dlsym) *find_symbol;
};

/* Closes the channel's descriptor. Returns 0 or a negative errno, and needs lone_writer_free() either way. */
long lone_writer_start(long channel, const char *output, bool is_program_start, const struct libc_functions *functions);

/* Completes the trace. Returns 0 or a negative errno. Any thread may call it, and more than once. */
long lone_writer_finish(enum end_reason reason);

/* The same, but writes nothing: the hooks could not be installed. */
void lone_writer_call_off(void);

/* After either of those: waits for the thread to end, and then frees its memory. */
void lone_writer_join(void);
void lone_writer_free(void);

/* For a forked child, which has its parent's variables but not the thread. */
void lone_writer_forget(void);
