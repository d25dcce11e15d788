/* This walks the path itself because openat2(RESOLVE_IN_ROOT) needs Linux 5.6 and a seccomp filter that knows it. */
#include "attach/symbols/rooted_path.h"

#include "attach/base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { MAX_LINKS = 40, MAX_DEPTH = 128 };

/* ".." returns to a descriptor that is already held, so moving a folder meanwhile cannot lead outside. */
struct path_walk {
    int entered[MAX_DEPTH + 1];
    size_t depth;
    unsigned links;
};

static void walk_return(struct path_walk *walk, size_t depth)
{
    while (walk->depth > depth)
        close(walk->entered[walk->depth--]);
}

static bool walk_path(struct path_walk *walk, const char *path);

static bool walk_step(struct path_walk *walk, const char *name)
{
    int folder = walk->entered[walk->depth];
    char link[PATH_MAX];
    ssize_t length = readlinkat(folder, name, link, sizeof link - 1);
    if (length < 0 && errno == ENOENT)
        return false;
    if (length > 0) {
        link[length] = '\0';
        return ++walk->links <= MAX_LINKS && walk_path(walk, link);
    }
    int fd = walk->depth < MAX_DEPTH ? openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC) : -1;
    if (fd >= 0)
        walk->entered[++walk->depth] = fd;
    return fd >= 0;
}

static bool walk_path(struct path_walk *walk, const char *path)
{
    if (path[0] == '/')
        walk_return(walk, 0);
    char *copy = xstrdup(path), *rest = copy;
    bool found = true;
    for (const char *name; found && (name = strsep(&rest, "/"));) {
        if (strcmp(name, "..") == 0)
            walk_return(walk, walk->depth ? walk->depth - 1 : 0);
        else if (*name && strcmp(name, ".") != 0)
            found = walk_step(walk, name);
    }
    free(copy);
    return found;
}

/* Merely opening a device or a FIFO can act or block, and so can reading the kernel's own "regular" files. */
static bool holds_stored_data(int fd)
{
    struct stat status;
    struct statfs system;
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) || fstatfs(fd, &system) != 0)
        return false;
    return status.st_size > 0 && system.f_type != PROC_SUPER_MAGIC && system.f_type != SYSFS_MAGIC &&
           system.f_type != DEBUGFS_MAGIC && system.f_type != TRACEFS_MAGIC;
}

/* O_NONBLOCK keeps a lease on the file from holding us up. */
enum { READ_FLAGS = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC };

/* Opens the very file that an O_PATH descriptor stands for, whatever has its name by now. */
static int reopen(int handle)
{
    char pinned[64];
    snprintf(pinned, sizeof pinned, "/proc/self/fd/%d", handle);
    return holds_stored_data(handle) ? open(pinned, READ_FLAGS) : -1;
}

static int open_in_our_root(const char *path)
{
    int handle = open(path, O_PATH | O_CLOEXEC);
    if (handle < 0)
        return -1;
    int fd = reopen(handle);
    /* Traces can be read without /proc. */
    if (fd < 0 && holds_stored_data(handle) && access("/proc/self/fd", F_OK) != 0)
        fd = open(path, READ_FLAGS);
    close(handle);
    return fd;
}

int rooted_path_open(int root_fd, const char *path)
{
    if (root_fd < 0)
        return root_fd == OUR_ROOT ? open_in_our_root(path) : -1;
    struct path_walk walk = {.entered = {root_fd}};
    int fd = walk_path(&walk, path) ? reopen(walk.entered[walk.depth]) : -1;
    walk_return(&walk, 0);
    return fd;
}
