/* The descriptor that the library writes to when it is alone, kept safe from a program that closes or reuses it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define OUTPUT_VARIABLE "HEAPATTACH_OUTPUT"

struct output {
    int fd;
    dev_t device;
    ino_t inode;
};

/* Takes what heapattach_start() takes. Returns 0 or a negative errno. */
long output_open(struct output *output, const char *name);
bool output_is_descriptor(const char *name);

/* One line on standard error, since a preloaded library has no other way to tell its user. */
void output_explain_failure(const char *name, int error);

/* Where the kernel allows, gives the calling thread a descriptor table of its own that holds only the output. */
bool output_isolate(const struct output *output);

/* Returns 0 or an errno: EBADF if the descriptor is no longer the output. */
int output_write(void *output, const char *bytes, size_t size);
void output_close(const struct output *output);
