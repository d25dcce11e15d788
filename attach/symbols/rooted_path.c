/* This walks the path itself because openat2(RESOLVE_IN_ROOT) needs Linux 5.6 and a seccomp filter that knows it. */
#include "attach/symbols/rooted_path.h"

#include "attach/base/memory.h"

#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_LINKS = 40, MAX_DEPTH = 128 };

/* ".." returns to a descriptor that is already held, so moving a folder meanwhile cannot lead outside. */
struct walk {
    int entered[MAX_DEPTH + 1];
    size_t depth;
    unsigned links;
};

static void walk_return(struct walk *walk, size_t depth)
{
    while (walk->depth > depth)
        close(walk->entered[walk->depth--]);
}

static bool walk_path(struct walk *walk, const char *path);

static bool walk_step(struct walk *walk, const char *name)
{
    int folder = walk->entered[walk->depth];
    char link[PATH_MAX];
    ssize_t length = readlinkat(folder, name, link, sizeof link - 1);
    if (length > 0) {
        link[length] = '\0';
        return ++walk->links <= MAX_LINKS && walk_path(walk, link);
    }
    int fd = walk->depth < MAX_DEPTH ? openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC) : -1;
    if (fd >= 0)
        walk->entered[++walk->depth] = fd;
    return fd >= 0;
}

static bool walk_path(struct walk *walk, const char *path)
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

/* Merely opening a device or a FIFO can act or block. */
static int open_regular(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return -1;
    return open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

int rooted_path_open(int root_fd, const char *path)
{
    if (root_fd < 0)
        return open_regular(path);
    struct walk walk = {.entered = {root_fd}};
    int fd = -1;
    if (walk_path(&walk, path)) {
        char pinned[64];
        snprintf(pinned, sizeof pinned, "/proc/self/fd/%d", walk.entered[walk.depth]);
        fd = open_regular(pinned);
    }
    walk_return(&walk, 0);
    return fd;
}
