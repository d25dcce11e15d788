#include "attach/record/headroom.h"

#include "attach/base/memory.h"
#include "track/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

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
