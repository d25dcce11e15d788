/* Reads a whole input, with a second thread to decompress it. */
#pragma once

#include "attach/trace/reader.h"

typedef void read_progress_fn(void *context, uint64_t position, uint64_t size);

/* Feeds the reader to the input's end, and finishes it. */
bool reader_read_all(struct reader *reader, struct input *input, read_progress_fn *progress, void *context,
                     struct error *error);
