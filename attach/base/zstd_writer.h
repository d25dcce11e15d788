/*
 * Writes a zstd stream in which damage shows. Every frame has a checksum. Every frame but the first follows a marker, a
 * skippable frame that holds its own position in the stream, so that a frame which is lost or moved shows too.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { ZSTD_MARKER_SIZE = 16 };

/* zstd's parameters. 0 is its own choice. */
struct zstd_effort {
    int level, min_match, window_log, table_log;
};

struct zstd_writer {
    struct ZSTD_CCtx_s *zstd;
    void (*store)(void *context, const void *bytes, size_t size);
    void *context;
    uint64_t stored;
    bool is_in_frame;
};

/* `store` takes the compressed bytes. */
void zstd_writer_init(struct zstd_writer *writer, void (*store)(void *, const void *, size_t), void *context);
void zstd_writer_deinit(struct zstd_writer *writer);

/* Ends the present frame, because parameters hold for a whole one. */
void zstd_writer_set_effort(struct zstd_writer *writer, struct zstd_effort effort);

void zstd_writer_write(struct zstd_writer *writer, const char *text, size_t size);

/* After either, a reader gets all the text so far. Only the second lets it check that text. */
void zstd_writer_flush(struct zstd_writer *writer);
void zstd_writer_finish(struct zstd_writer *writer);

/* For a reader: whether a whole frame of ZSTD_MARKER_SIZE bytes, found at `position`, is a marker for another place. */
bool zstd_marker_is_misplaced(const unsigned char *frame, uint64_t position);
