#include "attach/output/file.h"

#include "attach/base/clock.h"
#include "attach/base/memory.h"
#include "attach/base/zstd_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

struct output_file {
    char *path, *draft; /* There is no draft when the path is written directly. */
    FILE *stream, *stored;
    int failure; /* The errno of the first write that failed. */
    enum compression compression;
    z_stream gzip;
    struct zstd_writer zstd;
    unsigned char buffer[64 * 1024];
};

enum compression compression_for(const char *path)
{
    const char *suffix = strrchr(path, '.');
    if (suffix && strcasecmp(suffix, ".gz") == 0)
        return COMPRESSION_GZIP;
    return suffix && strcasecmp(suffix, ".zst") == 0 ? COMPRESSION_ZSTD : COMPRESSION_NONE;
}

static void store(void *context, const void *data, size_t size)
{
    struct output_file *file = context;
    if (!file->failure && fwrite(data, 1, size, file->stored) != size)
        file->failure = errno;
}

static void compress_gzip(struct output_file *file, const char *data, size_t size, bool is_last)
{
    file->gzip.next_in = (unsigned char *)data;
    file->gzip.avail_in = (unsigned)size;
    do {
        file->gzip.next_out = file->buffer;
        file->gzip.avail_out = sizeof file->buffer;
        deflate(&file->gzip, is_last ? Z_FINISH : Z_NO_FLUSH);
        store(file, file->buffer, sizeof file->buffer - file->gzip.avail_out);
    } while (file->gzip.avail_out == 0);
}

static void encode(struct output_file *file, const char *data, size_t size, bool is_last)
{
    if (file->compression == COMPRESSION_GZIP)
        compress_gzip(file, data, size, is_last);
    else if (file->compression == COMPRESSION_ZSTD && is_last)
        zstd_writer_finish(&file->zstd);
    else if (file->compression == COMPRESSION_ZSTD)
        zstd_writer_write(&file->zstd, data, size);
    else
        store(file, data, size);
}

static ssize_t write_cookie(void *cookie, const char *data, size_t size)
{
    encode(cookie, data, size, false);
    return (ssize_t)size;
}

static int open_destination(struct output_file *file)
{
    struct stat status;
    if (strcmp(file->path, "-") == 0)
        return fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    bool exists = stat(file->path, &status) == 0;
    bool names_descriptor = strncmp(file->path, "/dev/std", 8) == 0 || strncmp(file->path, "/dev/fd/", 8) == 0;
    if (names_descriptor || (exists && !S_ISREG(status.st_mode)))
        return open(file->path, O_WRONLY | O_APPEND | O_CLOEXEC);
    char *resolved = realpath(file->path, NULL);
    if (resolved) {
        free(file->path);
        file->path = resolved;
    }
    int folder_length = (int)(basename(file->path) - file->path);
    file->draft = xasprintf("%.*s.heapattach.%d.%" PRIx64, folder_length, file->path, getpid(), clock_now());
    return open(file->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, exists ? status.st_mode & 0777 : 0666);
}

static void destroy(struct output_file *file)
{
    deflateEnd(&file->gzip);
    zstd_writer_deinit(&file->zstd);
    free(file->path);
    free(file->draft);
    free(file);
}

struct output_file *output_file_create(const char *path, enum compression compression, struct error *error)
{
    struct output_file *file = xcalloc(1, sizeof *file);
    file->path = xstrdup(path);
    int fd = open_destination(file);
    if (fd < 0) {
        error_set(error, "cannot write %s: %m", path);
        destroy(file);
        return NULL;
    }
    file->stored = xchecked(fdopen(fd, "w"));
    file->stream = xchecked(fopencookie(file, "w", (cookie_io_functions_t){.write = write_cookie}));
    file->compression = compression;
    if (compression == COMPRESSION_ZSTD)
        zstd_writer_init(&file->zstd, store, file);
    if (compression == COMPRESSION_GZIP &&
        deflateInit2(&file->gzip, 3, Z_DEFLATED, MAX_WBITS + 16, MAX_MEM_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
        out_of_memory();
    return file;
}

FILE *output_file_stream(struct output_file *file)
{
    return file->stream;
}

bool output_file_commit(struct output_file *file, struct error *error)
{
    fclose(file->stream);
    encode(file, "", 0, true);
    if (fclose(file->stored) != 0 && !file->failure)
        file->failure = errno;
    if (file->draft && !file->failure && rename(file->draft, file->path) != 0)
        file->failure = errno;
    if (file->draft && file->failure)
        unlink(file->draft);
    bool ok = !file->failure || error_set(error, "cannot write %s: %s", file->path, strerror(file->failure));
    destroy(file);
    return ok;
}

void output_file_discard(struct output_file *file)
{
    struct error ignored;
    file->failure = ECANCELED;
    output_file_commit(file, &ignored);
}
