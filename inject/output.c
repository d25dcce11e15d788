#include "inject/output.h"

#include "track/format/fd_writer.h"
#include "track/format/output_path.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/close_range.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

/* Above the numbers that programs and shells expect to be theirs. */
enum { LOWEST_DESCRIPTOR = 200 };

/* -1 for a path. */
static long named_descriptor(const char *name)
{
    if (strcmp(name, "-") == 0)
        return STDOUT_FILENO;
    if (strcmp(name, "stderr") == 0)
        return STDERR_FILENO;
    if (strncmp(name, "fd:", 3) != 0)
        return -1;
    long fd = name[3] ? 0 : INT_MAX;
    for (name += 3; *name && fd < INT_MAX; name++)
        fd = *name >= '0' && *name <= '9' ? fd * 10 + (*name - '0') : INT_MAX;
    return fd < INT_MAX ? fd : INT_MAX;
}

static long open_file(const char *pattern)
{
    char path[PATH_MAX];
    if (!output_path_expand(path, sizeof path, pattern, (uint32_t)SYSCALL(SYS_getpid)))
        return -ENAMETOOLONG;
    long fd = SYSCALL(SYS_openat, AT_FDCWD, path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY, 0600);
    if (fd < 0)
        return fd;
    /* Emptied only under the lock: a child that inherits the environment must not wipe its parent's trace. */
    if (SYSCALL(SYS_flock, fd, LOCK_EX | LOCK_NB) == -EWOULDBLOCK) {
        SYSCALL(SYS_close, fd);
        return -EWOULDBLOCK;
    }
    SYSCALL(SYS_ftruncate, fd, 0);
    return fd;
}

long output_open(struct output *output, const char *name)
{
    long given = named_descriptor(name), fd = given >= 0 ? given : open_file(name);
    if (fd < 0)
        return fd;
    long copy = SYSCALL(SYS_fcntl, fd, F_DUPFD_CLOEXEC, LOWEST_DESCRIPTOR);
    if (copy == -EINVAL)
        copy = SYSCALL(SYS_fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (given < 0)
        SYSCALL(SYS_close, fd);
    if (copy < 0)
        return copy;
    if ((SYSCALL(SYS_fcntl, copy, F_GETFL) & O_ACCMODE) == O_RDONLY) {
        SYSCALL(SYS_close, copy);
        return -EBADF;
    }
    struct stat status = {0};
    SYSCALL(SYS_fstat, copy, &status);
    *output = (struct output){(int)copy, status.st_dev, status.st_ino};
    return 0;
}

bool output_is_descriptor(const char *name)
{
    return named_descriptor(name) >= 0;
}

void output_explain_failure(const char *name, int error)
{
    const char *cause =
        error == EWOULDBLOCK ? "another process is writing it; put %p, the pid, in " OUTPUT_VARIABLE : strerror(error);
    const char *const words[] = {"heapattach: cannot record to ", name, ": ", cause, "\n"};
    enum { COUNT = sizeof words / sizeof *words };
    struct iovec parts[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        parts[i] = (struct iovec){(void *)words[i], strlen(words[i])};
    SYSCALL(SYS_writev, STDERR_FILENO, parts, COUNT);
}

bool output_isolate(const struct output *output)
{
    return SYSCALL(SYS_close_range, output->fd + 1, UINT_MAX, CLOSE_RANGE_UNSHARE) == 0 &&
           SYSCALL(SYS_close_range, 0, output->fd - 1, 0) == 0;
}

static bool is_still_ours(const struct output *output)
{
    struct stat status = {0};
    return SYSCALL(SYS_fstat, output->fd, &status) == 0 && status.st_dev == output->device &&
           status.st_ino == output->inode;
}

int output_write(void *output, const char *bytes, size_t size)
{
    return is_still_ours(output) ? fd_write_all(((struct output *)output)->fd, bytes, size) : EBADF;
}

void output_close(const struct output *output)
{
    if (is_still_ours(output))
        SYSCALL(SYS_close, output->fd);
}
