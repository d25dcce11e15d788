/* The last step of a trace's text: through zstd if the file's name asks for it, and into the file. */
#pragma once

#include "attach/base/zstd_writer.h"
#include "attach/write/trace_file.h"

#include <stdatomic.h>
#include <stdint.h>

struct compressor {
    int fd;
    bool is_compressing;
    struct zstd_writer zstd;
    enum effort { EFFORT_FIRST, EFFORT_MOST, EFFORT_USUAL, EFFORT_LIGHT, EFFORT_LEAST } effort;
    uint64_t period_start, text_in_period, written_before_period;
    int error;                /* The errno of the first failed write. */
    _Atomic uint64_t written; /* To the file. */
    atomic_bool is_writing;   /* Inside the system call. */
};

void compressor_init(struct compressor *compressor, const struct trace_file *file);
void compressor_deinit(struct compressor *compressor);

/* Returns the error. */
int compressor_write(struct compressor *compressor, const char *text, size_t size);

/* Trades size for speed, or back, according to how well the text shrinks and how many bytes of it are waiting. */
void compressor_adapt(struct compressor *compressor, size_t backlog);

/* After either, a reader of the file gets all the text so far. */
void compressor_flush(struct compressor *compressor);
void compressor_finish(struct compressor *compressor);
