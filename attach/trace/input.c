#include "attach/trace/input.h"

#include "attach/base/memory.h"
#include "attach/base/zstd_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

enum { BUFFER_SIZE = INPUT_PIECE_SIZE, MAGIC_SIZE = 4 };

struct input {
    int fd;
    uint64_t bytes_read, size;
    bool (*decode)(struct input *input, size_t *size, struct error *error);
    bool inside_stream, has_more_output;
    ZSTD_DCtx *zstd;
    uint64_t frame_size; /* So far, like its first bytes. */
    unsigned char frame_start[ZSTD_MARKER_SIZE];
    z_stream gzip;
    size_t start, end; /* What is left to decode of `stored`. */
    unsigned char stored[BUFFER_SIZE], decoded[BUFFER_SIZE];
};

struct input *input_open(const char *path, struct error *error)
{
    int fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        error_set(error, "%m");
        return NULL;
    }
    struct input *input = xcalloc(1, sizeof *input);
    struct stat status;
    input->fd = fd;
    input->size = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? (uint64_t)status.st_size : 0;
    return input;
}

void input_close(struct input *input)
{
    if (!input)
        return;
    ZSTD_freeDCtx(input->zstd);
    inflateEnd(&input->gzip);
    close(input->fd);
    free(input);
}

static bool decode_plain(struct input *input, size_t *size, struct error *error)
{
    (void)error;
    *size = input->end - input->start;
    memcpy(input->decoded, input->stored + input->start, *size);
    input->start = input->end;
    return true;
}

/* zstd stops at the end of each frame. Returns false at the end of a marker that was written for another place. */
static bool pass_zstd_bytes(struct input *input, size_t count)
{
    if (input->frame_size + count <= ZSTD_MARKER_SIZE)
        memcpy(input->frame_start + input->frame_size, input->stored + input->start, count);
    input->frame_size += count;
    input->start += count;
    if (input->inside_stream)
        return true;
    bool may_be_marker = input->frame_size == ZSTD_MARKER_SIZE;
    input->frame_size = 0;
    return !may_be_marker || !zstd_marker_is_misplaced(input->frame_start, input_position(input) - ZSTD_MARKER_SIZE);
}

static bool decode_zstd(struct input *input, size_t *size, struct error *error)
{
    ZSTD_inBuffer from = {input->stored, input->end, input->start};
    ZSTD_outBuffer to = {input->decoded, BUFFER_SIZE, 0};
    size_t wanted = ZSTD_decompressStream(input->zstd, &to, &from);
    if (ZSTD_isError(wanted))
        return error_set(error, "its zstd data is damaged: %s", ZSTD_getErrorName(wanted));
    input->inside_stream = wanted != 0;
    *size = to.pos;
    return pass_zstd_bytes(input, from.pos - input->start) ||
           error_set(error, "its zstd data is damaged: a frame is missing or out of place");
}

static bool decode_gzip(struct input *input, size_t *size, struct error *error)
{
    z_stream *gzip = &input->gzip;
    gzip->next_in = input->stored + input->start;
    gzip->avail_in = (unsigned)(input->end - input->start);
    gzip->next_out = input->decoded;
    gzip->avail_out = BUFFER_SIZE;
    int status = inflate(gzip, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
        return error_set(error, "its gzip data is damaged: %s", gzip->msg ? gzip->msg : zError(status));
    input->start = input->end - gzip->avail_in;
    *size = BUFFER_SIZE - gzip->avail_out;
    input->inside_stream = status != Z_STREAM_END;
    if (status == Z_STREAM_END)
        inflateReset(gzip);
    return true;
}

static bool choose_decoder(struct input *input, struct error *error)
{
    uint32_t magic;
    memcpy(&magic, input->stored, sizeof magic);
    if (magic == ZSTD_MAGICNUMBER || (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START) {
        input->decode = decode_zstd;
        return (input->zstd = ZSTD_createDCtx()) || error_set(error, "out of memory");
    }
    if (memcmp(input->stored, "\x1f\x8b", 2) == 0) {
        input->decode = decode_gzip;
        return inflateInit2(&input->gzip, MAX_WBITS + 16) == Z_OK || error_set(error, "out of memory");
    }
    input->decode = decode_plain;
    return true;
}

static bool refill(struct input *input, bool *at_end, struct error *error)
{
    if (input->start == input->end)
        input->start = input->end = 0;
    ssize_t count = TEMP_FAILURE_RETRY(read(input->fd, input->stored + input->end, BUFFER_SIZE - input->end));
    if (count < 0)
        return error_set(error, "%m");
    input->end += (size_t)count;
    input->bytes_read += (uint64_t)count;
    *at_end = count == 0;
    return true;
}

bool input_read(struct input *input, const char **text, size_t *size, struct error *error)
{
    *text = (const char *)input->decoded;
    *size = 0;
    for (bool at_end = false;;) {
        if (!input->decode && input->end >= (at_end ? 1 : MAGIC_SIZE) && !choose_decoder(input, error))
            return false;
        bool has_work = input->decode && (input->start < input->end || input->has_more_output);
        if (has_work && !input->decode(input, size, error))
            return false;
        input->has_more_output = input->inside_stream && *size == BUFFER_SIZE;
        if (*size > 0 || at_end)
            return true;
        if ((!input->decode || input->start == input->end) && !refill(input, &at_end, error))
            return false;
    }
}

bool input_is_cut(const struct input *input)
{
    return input->inside_stream;
}

uint64_t input_position(const struct input *input)
{
    return input->bytes_read - (input->end - input->start);
}

uint64_t input_size(const struct input *input)
{
    return input->size;
}
