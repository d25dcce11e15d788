#include "attach/write/trace_file.h"

#include "attach/base/clock.h"
#include "attach/base/memory.h"
#include "track/format/output_path.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_NUMBER = 10000 };

static size_t length_without(const char *path, size_t length, const char *suffix)
{
    size_t size = strlen(suffix);
    return length > size && strncasecmp(path + length - size, suffix, size) == 0 ? length - size : length;
}

char *trace_file_stem(const char *path)
{
    return xasprintf("%.*s", (int)length_without(path, length_without(path, strlen(path), ".zst"), ".raw"), path);
}

bool trace_file_is_compressed(const struct trace_file *file)
{
    return length_without(file->path, strlen(file->path), ".zst") != strlen(file->path);
}

static char *with_number(const char *path, int number)
{
    char *stem = trace_file_stem(path), *numbered = xasprintf("%s.%d%s", stem, number, path + strlen(stem));
    free(stem);
    return numbered;
}

char *trace_file_name(const char *pattern, const char *process_name, pid_t pid, bool raw, bool needs_pid)
{
    if (!pattern) {
        char *name = xasprintf("heapattach.%.64s.%d%s.zst", process_name, pid, raw ? ".raw" : "");
        /* The process chose its name, and scripts will pass this one around. */
        for (char *letter = name; *letter; letter++)
            if (!isascii(*letter) || (!isalnum(*letter) && !strchr("._-", *letter)))
                *letter = '_';
        return name;
    }
    if (needs_pid && !strstr(pattern, "%p"))
        return with_number(pattern, pid);
    size_t size = 5 * strlen(pattern) + 16;
    char *name = xcalloc(size, 1);
    output_path_expand(name, size, pattern, (uint32_t)pid);
    return name;
}

/* A plain open would wait for a named pipe's reader for ever, and deaf to Ctrl-C. */
static int open_soon(const char *path)
{
    int fd;
    for (uint64_t deadline = clock_now() + 2 * SECOND;
         (fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK)) < 0 && errno == ENXIO &&
         clock_now() < deadline;)
        clock_sleep(10 * MILLISECOND);
    return fd;
}

static bool open_existing(struct trace_file *file, enum when_taken when_taken, struct error *error)
{
    struct stat status = {0};
    bool is_stream = stat(file->path, &status) == 0 && (S_ISCHR(status.st_mode) || S_ISFIFO(status.st_mode));
    if (!is_stream && !S_ISDIR(status.st_mode) && when_taken != TAKEN_REPLACE) {
        error_set(error, "%s exists", file->path);
        return error_set_remedy(error, "choose another name, or replace it with --force");
    }
    file->is_regular = !is_stream;
    file->fd = open_soon(file->path);
    if (file->fd < 0 && errno == ENXIO && S_ISFIFO(status.st_mode))
        return error_set(error, "cannot write %s: no one is reading that pipe", file->path);
    return file->fd >= 0 || error_set(error, "cannot write %s: %m", file->path);
}

static bool open_path(struct trace_file *file, enum when_taken when_taken, struct error *error)
{
    char *wanted = xstrdup(file->path);
    for (int number = 2; (file->fd = open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0 &&
                         errno == EEXIST && when_taken == TAKEN_NUMBER && number < MAX_NUMBER;
         number++) {
        free(file->path);
        file->path = with_number(wanted, number);
    }
    free(wanted);
    file->is_new = file->is_regular = file->fd >= 0;
    if (file->fd < 0 && errno != EEXIST)
        return error_set(error, "cannot write %s: %m", file->path);
    if (file->fd < 0 && !open_existing(file, when_taken, error))
        return false;
    if (file->is_regular && flock(file->fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return error_set(error, "another recording is writing %s", file->path);
    return true;
}

bool trace_file_open(struct trace_file *file, const char *name, enum when_taken when_taken, struct error *error)
{
    *file = (struct trace_file){.fd = -1};
    if (strcmp(name, "-") == 0) {
        file->path = xstrdup(name);
        file->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        return file->fd >= 0 || error_set(error, "cannot write to standard output: %m");
    }
    char *folder = name[0] == '/' ? NULL : get_current_dir_name();
    file->path = folder ? xasprintf("%s/%s", strcmp(folder, "/") == 0 ? "" : folder, name) : xstrdup(name);
    free(folder);
    if (open_path(file, when_taken, error))
        return true;
    trace_file_close(file);
    return false;
}

void trace_file_claim(struct trace_file *file)
{
    /* A failure here shows at the first write. */
    if (file->is_regular && !file->is_new && ftruncate(file->fd, 0) == 0)
        fchmod(file->fd, 0600);
    file->is_new = false;
}

void trace_file_close(struct trace_file *file)
{
    if (!file->path)
        return;
    if (file->is_new)
        unlink(file->path);
    if (file->fd >= 0)
        close(file->fd);
    free(file->path);
    *file = (struct trace_file){.fd = -1};
}
