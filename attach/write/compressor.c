#include "attach/write/compressor.h"

#include "attach/base/memory.h"
#include "track/fd_writer.h"

#include <errno.h>
#define ZSTD_STATIC_LINKING_ONLY /* For the name of one parameter. */
#include <zstd.h>

enum {
    HURRY_FROM = 32 << 20,
    HURRY_UNTIL = 1 << 20,
    /* The effort is reconsidered after this much text. Below the ratio, looking harder for matches finds no more. */
    PERIOD = 2 << 20,
    RANDOM_RATIO = 4,
    /* Text that takes this long to arrive gets more effort, for under a tenth of a processor. */
    SLOW_PERIOD_NS = 80 * NS_PER_MS,
};

/* A match shorter than a line saves nothing, and programs repeat themselves over long distances. 0 is zstd's choice. */
static const struct {
    int level, min_match, window_log;
} efforts[] = {
    [EFFORT_MOST] = {6, 6, 22},
    [EFFORT_USUAL] = {3, 6, 22},
    [EFFORT_LIGHT] = {1, 0, 0},
    [EFFORT_LEAST] = {-1000, 0, 0}, /* Hardly more than Huffman
                                       coding. */
};

static void set_effort(struct compressor *compressor, enum effort effort)
{
    compressor->effort = effort;
    ZSTD_CCtx_setParameter(compressor->zstd, ZSTD_c_compressionLevel, efforts[effort].level);
    ZSTD_CCtx_setParameter(compressor->zstd, ZSTD_c_minMatch, efforts[effort].min_match);
    ZSTD_CCtx_setParameter(compressor->zstd, ZSTD_c_windowLog, efforts[effort].window_log);
    ZSTD_CCtx_setParameter(compressor->zstd, ZSTD_c_literalCompressionMode, ZSTD_ps_enable);
}

void compressor_init(struct compressor *compressor, const struct trace_file *file)
{
    *compressor = (struct compressor){.fd = file->fd, .period_start = monotonic_ns()};
    if (trace_file_is_compressed(file)) {
        compressor->zstd = xchecked(ZSTD_createCCtx());
        set_effort(compressor, EFFORT_USUAL);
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
    compressor->text_in_period += size;
    if (compressor->zstd)
        compress(compressor, text, size, ZSTD_e_continue);
    else
        write_out(compressor, text, size);
    return compressor->error;
}

void compressor_adapt(struct compressor *compressor, size_t backlog)
{
    if (!compressor->zstd || compressor->text_in_period < PERIOD)
        return;
    bool is_random =
        compressor->text_in_period < RANDOM_RATIO * (compressor->written - compressor->written_before_period);
    bool hurries = backlog > (compressor->effort == EFFORT_LEAST ? HURRY_UNTIL : HURRY_FROM);
    uint64_t now = monotonic_ns();
    bool has_time = backlog < HURRY_UNTIL && now - compressor->period_start > SLOW_PERIOD_NS;
    enum effort effort = hurries ? EFFORT_LEAST : is_random ? EFFORT_LIGHT : has_time ? EFFORT_MOST : EFFORT_USUAL;
    if (effort != compressor->effort) {
        /* Parameters hold for a whole frame. */
        compressor_finish(compressor);
        set_effort(compressor, effort);
    }
    compressor->period_start = now;
    compressor->text_in_period = 0;
    compressor->written_before_period = compressor->written;
}

void compressor_flush(struct compressor *compressor)
{
    compress(compressor, NULL, 0, ZSTD_e_flush);
}

void compressor_finish(struct compressor *compressor)
{
    compress(compressor, NULL, 0, ZSTD_e_end);
}
