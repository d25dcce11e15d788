/* A report on a trace that is held in memory, for a recorder that wants one without reading its own file back.
 *
 * The text is that of a profile or a summary from its `v` line on, in pieces of any size. The least that will do is
 * the header, the definitions, and one batch of `#d` lines with AGE 0. More may follow any output. */
#pragma once

#include "attach/base/error.h"

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

struct digest;

struct digest *digest_create(void);
void digest_destroy(struct digest *digest);

/* After a failure the digest can only be destroyed. */
bool digest_feed(struct digest *digest, const char *text, size_t size, struct error *error);

/* A line of totals, and the `top` stacks that leak most with a few frames each. One batch cannot tell the peak. */
void digest_print_leaks(struct digest *digest, FILE *stream, uint64_t peak_bytes, size_t top, bool color);

/* Replaces the file atomically. */
bool digest_write_pprof(struct digest *digest, const char *path, struct error *error);
