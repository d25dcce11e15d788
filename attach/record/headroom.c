#include "attach/record/headroom.h"

#include "attach/base/memory.h"
#include "track/base/system.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    SESSION_ADDRESS_SPACE = 10 << 20, /* With few threads and stacks. */
    SPARE_ADDRESS_SPACE = 40 << 20,
    SESSION_DESCRIPTORS = 16,
    ENDING_DESCRIPTORS = 3, /* A session needs these besides to put its process back, and all may do that at once. */
    /* This share of a limit is kept for completing the traces. As much again lets the sessions grow. */
    RESERVED_SHARE = 8,
};

struct hierarchy {
    const char *marker; /* In /proc/self/cgroup, before our path. */
    const char *mount, *limit, *usage, *reclaimable;
};

static const struct hierarchy hierarchies[] = {
    {"0::", "/sys/fs/cgroup", "memory.max", "memory.current", "\ninactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "\ntotal_inactive_file "},
};

/* The number after the key in a small file. */
static uint64_t read_number(const char *folder, const char *file, const char *key, uint64_t otherwise)
{
    char text[8192], *path = xasprintf("%s/%s", folder, file), *end;
    file_read_start(path, text, sizeof text);
    free(path);
    const char *found = strstr(text, key);
    uint64_t number = found ? strtoull(found + strlen(key), &end, 10) : 0;
    return found && end != found + strlen(key) ? number : otherwise;
}

static uint64_t cgroup_headroom(const struct hierarchy *hierarchy, const char *memberships)
{
    const char *own = strstr(memberships, hierarchy->marker);
    if (!own)
        return UINT64_MAX;
    own += strlen(hierarchy->marker);
    char *folder = xasprintf("%s%.*s", hierarchy->mount, (int)strcspn(own, "\n"), own);
    uint64_t headroom = UINT64_MAX;
    /* Every ancestor's limit holds too. In a container, the mount's root is the container's own cgroup. */
    for (; strlen(folder) >= strlen(hierarchy->mount); *strrchr(folder, '/') = '\0') {
        uint64_t limit = read_number(folder, hierarchy->limit, "", UINT64_MAX);
        /* Version 1 writes "no limit" as a huge number. The statistics are slow to read. */
        if (limit > INT64_MAX / 2)
            continue;
        uint64_t used = read_number(folder, hierarchy->usage, "", 0);
        uint64_t reclaimable = read_number(folder, "memory.stat", hierarchy->reclaimable, 0);
        used -= MIN(used, reclaimable);
        headroom = MIN(headroom, limit - MIN(limit, used));
    }
    free(folder);
    return headroom;
}

uint64_t memory_headroom(void)
{
    char memberships[8192];
    file_read_start("/proc/self/cgroup", memberships, sizeof memberships);
    uint64_t headroom = read_number("/proc", "meminfo", "MemAvailable:", UINT64_MAX / 1024) * 1024;
    for (size_t i = 0; i < LENGTH_OF(hierarchies); i++) {
        uint64_t in_cgroup = cgroup_headroom(&hierarchies[i], memberships);
        headroom = MIN(headroom, in_cgroup);
    }
    return headroom;
}

uint64_t memory_in_use(void)
{
    return read_number("/proc/self", "status", "RssAnon:", 0) * 1024;
}

/* What is left under the tighter limit, once `reserves` shares of it are set aside. */
static int64_t address_space_left(uint64_t reserves)
{
    static const struct {
        __rlimit_resource_t resource;
        const char *usage;
    } limits[] = {{RLIMIT_AS, "VmSize:"}, {RLIMIT_DATA, "VmData:"}};
    int64_t left = INT64_MAX;
    for (size_t i = 0; i < LENGTH_OF(limits); i++) {
        struct rlimit limit;
        if (getrlimit(limits[i].resource, &limit) != 0 || limit.rlim_cur > INT64_MAX)
            continue;
        uint64_t used = read_number("/proc/self", "status", limits[i].usage, 0) * 1024;
        left = MIN(left, (int64_t)(limit.rlim_cur - limit.rlim_cur / RESERVED_SHARE * reserves) - (int64_t)used);
    }
    return left;
}

bool headroom_lacks_address_space(void)
{
    return address_space_left(1) < 0;
}

static bool has_free_descriptors(uint64_t count)
{
    /* Descriptors are given out from the bottom, so the one that many below the limit is free unless they run short. */
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur > INT32_MAX ||
           (limit.rlim_cur > count && fcntl((int)(limit.rlim_cur - count), F_GETFD) < 0);
}

bool headroom_allows_session(size_t sessions, size_t starting_sessions, struct error *error)
{
    if (address_space_left(2) < (int64_t)(starting_sessions + 1) * SESSION_ADDRESS_SPACE + SPARE_ADDRESS_SPACE) {
        error_set(error, "the recorder has no address space left for another process");
        return error_set_remedy(error, "raise its limit: ulimit -v, or -d");
    }
    if (!has_free_descriptors((starting_sessions + 2) * SESSION_DESCRIPTORS + sessions * ENDING_DESCRIPTORS)) {
        error_set(error, "the recorder has no descriptors left for another process");
        return error_set_remedy(error, "raise its limit: ulimit -Hn");
    }
    return true;
}
