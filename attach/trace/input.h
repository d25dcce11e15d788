/* The bytes of a file or of standard input, decompressed if they start as gzip or zstd does. */
#pragma once

#include "attach/base/error.h"

#include <stddef.h>
#include <stdint.h>

enum { INPUT_PIECE_SIZE = 128 * 1024 };

struct input;

/* "-" is standard input. */
struct input *input_open(const char *path, struct error *error);
void input_close(struct input *input);

/* Gives the next piece, which is valid until the next call. A size of 0 is the end of what is there now:
 * a file that is still being written gives more later. */
bool input_read(struct input *input, const char **text, size_t *size, struct error *error);

/* Whether the end came in the middle of a compressed stream. */
bool input_is_cut(const struct input *input);

/* In bytes of the file itself. The size is 0 for a pipe. */
uint64_t input_position(const struct input *input);
uint64_t input_size(const struct input *input);
