/* An output file that appears whole or not at all. Standard output ("-"), pipes and devices are written directly. */
#pragma once

#include "attach/base/error.h"

#include <stdio.h>

enum compression { COMPRESSION_NONE, COMPRESSION_GZIP, COMPRESSION_ZSTD };

/* By the name's ending, .gz or .zst. */
enum compression compression_for(const char *path);

struct output_file;

struct output_file *output_file_create(const char *path, enum compression compression, struct error *error);
FILE *output_file_stream(struct output_file *file);

/* Each destroys the file. Committing reports any write that failed, and then leaves an older file as it was. */
bool output_file_commit(struct output_file *file, struct error *error);
void output_file_discard(struct output_file *file);
