#include "attach/write/compressor.h"

#include "track/format/fd_writer.h"

enum {
    /* With this much text waiting, compression is as quick as it can be, until little is left. */
    HURRY_FROM = 32 << 20,
    HURRY_UNTIL = 1 << 20,
    /* The effort is chosen anew after this much text. */
    PERIOD = 2 << 20,
    FIRST_PERIOD = 128 << 10,
    /* Text that shrinks less than this is nearly random, and more effort would not help. */
    RANDOM_RATIO = 4,
    /* Text that takes this long to arrive gets more effort, for under a tenth of a processor. */
    SLOW_PERIOD_NS = 80 * NS_PER_MS,
};

/* Matches shorter than a line save nothing, hence min_match. Programs repeat long sequences, hence the large window. */
static const struct zstd_effort efforts[] = {
    /* A trace that stays short needs no more memory than this takes. */
    [EFFORT_FIRST] = {.level = 3, .min_match = 6, .window_log = 17, .table_log = 14},
    [EFFORT_MOST] = {.level = 6, .min_match = 6, .window_log = 22},
    [EFFORT_USUAL] = {.level = 3, .min_match = 6, .window_log = 22},
    [EFFORT_LIGHT] = {.level = 1},
    /* Hardly more than Huffman coding. */
    [EFFORT_LEAST] = {.level = -1000},
};

static void set_effort(struct compressor *compressor, enum effort effort)
{
    compressor->effort = effort;
    zstd_writer_set_effort(&compressor->zstd, efforts[effort]);
}

static void write_out(void *context, const void *bytes, size_t size)
{
    struct compressor *compressor = context;
    compressor->is_writing = true;
    if (!compressor->error && !(compressor->error = fd_write_all(compressor->fd, bytes, size)))
        compressor->written += size;
    compressor->is_writing = false;
}

void compressor_init(struct compressor *compressor, const struct trace_file *file)
{
    *compressor = (struct compressor){
        .fd = file->fd, .is_compressing = trace_file_is_compressed(file), .period_start = monotonic_ns()};
    if (compressor->is_compressing) {
        zstd_writer_init(&compressor->zstd, write_out, compressor);
        set_effort(compressor, EFFORT_FIRST);
    }
}

void compressor_deinit(struct compressor *compressor)
{
    zstd_writer_deinit(&compressor->zstd);
}

int compressor_write(struct compressor *compressor, const char *text, size_t size)
{
    compressor->text_in_period += size;
    if (compressor->is_compressing && !compressor->error)
        zstd_writer_write(&compressor->zstd, text, size);
    else
        write_out(compressor, text, size);
    return compressor->error;
}

void compressor_adapt(struct compressor *compressor, size_t backlog)
{
    if (!compressor->is_compressing ||
        compressor->text_in_period < (compressor->effort == EFFORT_FIRST ? FIRST_PERIOD : PERIOD))
        return;
    bool is_random =
        compressor->text_in_period < RANDOM_RATIO * (compressor->written - compressor->written_before_period);
    bool hurries = backlog > (compressor->effort == EFFORT_LEAST ? HURRY_UNTIL : HURRY_FROM);
    uint64_t now = monotonic_ns();
    bool has_time = backlog < HURRY_UNTIL && now - compressor->period_start > SLOW_PERIOD_NS;
    enum effort effort = hurries ? EFFORT_LEAST : is_random ? EFFORT_LIGHT : has_time ? EFFORT_MOST : EFFORT_USUAL;
    /* The first text is mostly names, and says little about the rest. */
    if (compressor->effort == EFFORT_FIRST)
        effort = EFFORT_USUAL;
    if (effort != compressor->effort)
        set_effort(compressor, effort);
    compressor->period_start = now;
    compressor->text_in_period = 0;
    compressor->written_before_period = compressor->written;
}

void compressor_flush(struct compressor *compressor)
{
    if (compressor->is_compressing)
        zstd_writer_flush(&compressor->zstd);
}

void compressor_finish(struct compressor *compressor)
{
    if (compressor->is_compressing)
        zstd_writer_finish(&compressor->zstd);
}
