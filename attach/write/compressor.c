#include "attach/write/compressor.h"

#include "attach/base/memory.h"
#include "track/fd_writer.h"

#include <errno.h>
#define ZSTD_STATIC_LINKING_ONLY /* For the name of one parameter. */
#include <zstd.h>

enum {
    USUAL_LEVEL = 3,
    HURRIED_LEVEL = -1000, /* Hardly more than Huffman coding. */
    HURRY_FROM = 32 << 20,
    HURRY_UNTIL = 1 << 20,
};

void compressor_init(struct compressor *compressor, const struct trace_file *file)
{
    *compressor = (struct compressor){.fd = file->fd, .level = USUAL_LEVEL};
    if (trace_file_is_compressed(file)) {
        compressor->zstd = xchecked(ZSTD_createCCtx());
        ZSTD_CCtx_setParameter(compressor->zstd, ZSTD_c_compressionLevel, compressor->level);
        ZSTD_CCtx_setParameter(compressor->zstd, ZSTD_c_literalCompressionMode, ZSTD_ps_enable);
        /* A match shorter than a line saves nothing, and programs repeat themselves over long distances. */
        ZSTD_CCtx_setParameter(compressor->zstd, ZSTD_c_minMatch, 6);
        ZSTD_CCtx_setParameter(compressor->zstd, ZSTD_c_windowLog, 22);
    }
}

void compressor_deinit(struct compressor *compressor)
{
    ZSTD_freeCCtx(compressor->zstd);
    compressor->zstd = NULL;
}

static void write_out(struct compressor *compressor, const char *bytes, size_t size)
{
    if (!compressor->error && !(compressor->error = fd_write_all(compressor->fd, bytes, size)))
        compressor->written += size;
}

static void compress(struct compressor *compressor, const char *text, size_t size, ZSTD_EndDirective directive)
{
    char bytes[ZSTD_BLOCKSIZE_MAX];
    ZSTD_inBuffer in = {text, size, 0};
    for (size_t left = 1;
         compressor->zstd && !compressor->error && (directive == ZSTD_e_continue ? in.pos < size : left);) {
        ZSTD_outBuffer out = {bytes, sizeof bytes, 0};
        left = ZSTD_compressStream2(compressor->zstd, &out, &in, directive);
        if (ZSTD_isError(left))
            compressor->error = ENOMEM;
        write_out(compressor, bytes, out.pos);
    }
}

int compressor_write(void *context, const char *text, size_t size)
{
    struct compressor *compressor = context;
    if (compressor->zstd)
        compress(compressor, text, size, ZSTD_e_continue);
    else
        write_out(compressor, text, size);
    return compressor->error;
}

void compressor_adapt(struct compressor *compressor, size_t backlog)
{
    int level = backlog > HURRY_FROM ? HURRIED_LEVEL : backlog < HURRY_UNTIL ? USUAL_LEVEL : compressor->level;
    if (!compressor->zstd || level == compressor->level)
        return;
    /* A level holds for a whole frame. */
    compressor_finish(compressor);
    compressor->level = level;
    ZSTD_CCtx_setParameter(compressor->zstd, ZSTD_c_compressionLevel, level);
}

void compressor_flush(struct compressor *compressor)
{
    compress(compressor, NULL, 0, ZSTD_e_flush);
}

void compressor_finish(struct compressor *compressor)
{
    compress(compressor, NULL, 0, ZSTD_e_end);
}
