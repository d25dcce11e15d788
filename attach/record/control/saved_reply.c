#include "attach/record/control/saved_reply.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { SECONDS_KEPT = 7 * 24 * 3600, SECONDS_BETWEEN_SWEEPS = 24 * 3600 };

struct reply_place {
    int folder;
    char name[16];
};

static struct reply_place find_place(pid_t pid)
{
    char path[64];
    struct stat status;
    snprintf(path, sizeof path, "/tmp/heapattach-%u", geteuid());
    mkdir(path, 0700);
    struct reply_place place = {.folder = open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)};
    snprintf(place.name, sizeof place.name, "%d", pid);
    if (place.folder >= 0 &&
        (fstat(place.folder, &status) != 0 || status.st_uid != geteuid() || (status.st_mode & 077))) {
        close(place.folder);
        place.folder = -1;
    }
    return place;
}

void saved_reply_write(pid_t pid, uint64_t start_time, const struct reply *reply)
{
    struct reply_place place = find_place(pid);
    int fd = openat(place.folder, place.name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd >= 0 && write(fd, &start_time, sizeof start_time) == sizeof start_time)
        reply_write(reply, fd);
    close(fd);
    close(place.folder);
}

void saved_reply_remove(pid_t pid)
{
    struct reply_place place = find_place(pid);
    unlinkat(place.folder, place.name, 0);
    close(place.folder);
}

static bool is_older(int folder, const char *name, time_t seconds)
{
    struct stat status;
    return fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0 || time(NULL) - status.st_mtime > seconds;
}

void saved_reply_remove_old(void)
{
    /* The file of pid 0 is as old as the latest sweep. */
    struct reply_place place = find_place(0);
    DIR *replies = is_older(place.folder, place.name, SECONDS_BETWEEN_SWEEPS)
                       ? fdopendir(openat(place.folder, ".", O_RDONLY | O_CLOEXEC))
                       : NULL;
    if (replies) {
        for (const struct dirent *entry; (entry = readdir(replies));)
            if (is_older(place.folder, entry->d_name, SECONDS_KEPT))
                unlinkat(place.folder, entry->d_name, 0);
        closedir(replies);
        close(openat(place.folder, place.name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
    }
    close(place.folder);
}

bool saved_reply_take(pid_t pid, uint64_t start_time, struct reply *reply)
{
    struct reply_place place = find_place(pid);
    int fd = openat(place.folder, place.name, O_RDONLY | O_CLOEXEC);
    uint64_t recorded;
    /* Of two commands at once, the one that removes the file gets it. */
    bool is_taken = fd >= 0 && unlinkat(place.folder, place.name, 0) == 0 &&
                    read(fd, &recorded, sizeof recorded) == sizeof recorded &&
                    (!start_time || start_time == recorded) && reply_read(reply, fd);
    close(fd);
    close(place.folder);
    return is_taken;
}
