#include "attach/base/zstd_writer.h"

#include "attach/base/memory.h"

#include <endian.h>
#include <string.h>
#define ZSTD_STATIC_LINKING_ONLY /* For the name of one parameter. */
#include <zstd.h>

struct zstd_marker {
    uint32_t magic, size;
    uint64_t position;
};

static struct zstd_marker marker_for(uint64_t position)
{
    return (struct zstd_marker){htole32(ZSTD_MAGIC_SKIPPABLE_START + 0xa), htole32(sizeof position), htole64(position)};
}

bool zstd_marker_is_misplaced(const unsigned char *frame, uint64_t position)
{
    struct zstd_marker found, expected = marker_for(position);
    memcpy(&found, frame, sizeof found);
    return found.magic == expected.magic && found.position != expected.position;
}

void zstd_writer_init(struct zstd_writer *writer, void (*store)(void *, const void *, size_t), void *context)
{
    *writer = (struct zstd_writer){.zstd = xchecked(ZSTD_createCCtx()), .store = store, .context = context};
    ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_checksumFlag, 1);
    ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_literalCompressionMode, ZSTD_ps_enable);
}

void zstd_writer_deinit(struct zstd_writer *writer)
{
    ZSTD_freeCCtx(writer->zstd);
    writer->zstd = NULL;
}

static void emit(struct zstd_writer *writer, const void *bytes, size_t size)
{
    writer->store(writer->context, bytes, size);
    writer->stored += size;
}

static void compress(struct zstd_writer *writer, const char *text, size_t size, ZSTD_EndDirective directive)
{
    if (!writer->is_in_frame && writer->stored) {
        struct zstd_marker marker = marker_for(writer->stored);
        emit(writer, &marker, sizeof marker);
    }
    writer->is_in_frame = directive != ZSTD_e_end;
    char bytes[32 << 10];
    ZSTD_inBuffer in = {text, size, 0};
    for (size_t left = 1; directive == ZSTD_e_continue ? in.pos < size : left;) {
        ZSTD_outBuffer out = {bytes, sizeof bytes, 0};
        left = ZSTD_compressStream2(writer->zstd, &out, &in, directive);
        if (ZSTD_isError(left))
            out_of_memory();
        if (out.pos)
            emit(writer, bytes, out.pos);
    }
}

void zstd_writer_set_effort(struct zstd_writer *writer, struct zstd_effort effort)
{
    if (writer->is_in_frame)
        zstd_writer_finish(writer);
    ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_compressionLevel, effort.level);
    ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_minMatch, effort.min_match);
    ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_windowLog, effort.window_log);
    ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_hashLog, effort.table_log);
    ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_chainLog, effort.table_log);
}

void zstd_writer_write(struct zstd_writer *writer, const char *text, size_t size)
{
    if (size)
        compress(writer, text, size, ZSTD_e_continue);
}

void zstd_writer_flush(struct zstd_writer *writer)
{
    if (writer->is_in_frame)
        compress(writer, NULL, 0, ZSTD_e_flush);
}

void zstd_writer_finish(struct zstd_writer *writer)
{
    /* Even an empty stream needs one frame. */
    if (writer->is_in_frame || !writer->stored)
        compress(writer, NULL, 0, ZSTD_e_end);
}
