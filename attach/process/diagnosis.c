#include "attach/process/diagnosis.h"

#include "attach/process/procfs.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define ADD_CAPABILITY                                                                                   \
    "in a container, add the capability (docker run --cap-add SYS_PTRACE; in Kubernetes, SYS_PTRACE in " \
    "securityContext.capabilities.add), or run heapattach on the host"

static uint64_t capability_set(const char *status, const char *key)
{
    return strtoull(procfs_field(status, key), NULL, 16);
}

static uint64_t our_capabilities(void)
{
    char *status = procfs_read(AT_FDCWD, "/proc/thread-self/status");
    uint64_t capabilities = capability_set(status, "CapEff");
    free(status);
    return capabilities;
}

bool capability_is_held(int capability)
{
    return our_capabilities() >> capability & 1;
}

static void describe_owner(uid_t owner, struct error *error)
{
    char buffer[4096];
    struct passwd entry, *user = NULL;
    getpwuid_r(owner, &entry, buffer, sizeof buffer, &user);
    error_set(error, "permission denied: it belongs to another user, %s (uid %u)", user ? user->pw_name : "unnamed",
              owner);
}

bool diagnose_permission(const struct permission_facts *facts, struct error *error)
{
    if (facts->yama_scope >= 3) {
        error_set(error, "permission denied: Yama forbids all tracing until reboot (kernel.yama.ptrace_scope is 3)");
        return error_set_remedy(error, "preload libheapattach.so when the program starts");
    }
    if (!facts->we_have_ptrace_capability) {
        const char *gain = facts->our_uid == 0 ? "heapattach lacks CAP_SYS_PTRACE: " ADD_CAPABILITY
                                               : "run heapattach with sudo, or with CAP_SYS_PTRACE";
        const char *other_way = "";
        if (facts->owner != facts->our_uid) {
            describe_owner(facts->owner, error);
            other_way = "; or run it as that user";
        } else if (!facts->same_ids) {
            error_set(error, "permission denied: it runs with other user or group ids, as a setuid program does");
        } else if (!facts->dumpable) {
            error_set(error, "permission denied: it is not dumpable, as after changing user or PR_SET_DUMPABLE");
        } else if (facts->has_more_capabilities) {
            error_set(error, "permission denied: it has capabilities that heapattach lacks");
        } else if (facts->yama_scope) {
            error_set(error, "permission denied: Yama restricts tracing (kernel.yama.ptrace_scope is %d)",
                      facts->yama_scope);
            other_way = "; or allow it with: sudo sysctl kernel.yama.ptrace_scope=0";
        } else {
            gain = NULL;
        }
        if (gain)
            return error_set_remedy(error, "%s%s", gain, other_way);
    }
    if (facts->we_are_filtered) {
        error_set(error, "permission denied: heapattach runs under a seccomp filter or security profile that "
                         "forbids ptrace");
        return error_set_remedy(error, ADD_CAPABILITY);
    }
    error_set(error, "permission denied by SELinux or AppArmor, or because it is outside our user namespace");
    return error_set_remedy(error, "look for the denial in the audit log, or run heapattach as root on the host");
}

bool diagnose_missing(pid_t pid, struct error *error)
{
    if (access("/proc/self", F_OK) != 0) {
        error_set(error, "/proc is not mounted for this pid namespace");
        return error_set_remedy(error, "mount it: mount -t proc proc /proc");
    }
    if (pid > 0 && kill(pid, 0) != 0 && errno == EPERM) {
        error_set(error, "permission denied: it belongs to another user, and /proc hides it");
        return error_set_remedy(error, "run heapattach with sudo");
    }
    error_set(error, "no such process");
    return error_set_remedy(error, "check the pid; a process has different ones inside and outside a container");
}

bool diagnose_refusal(const struct process *process, int cause, struct error *error)
{
    if (cause == ESRCH || cause == ENOENT)
        return error_set(error, "it has exited");
    if (cause != EPERM && cause != EACCES && cause != ENOSYS)
        return error_set(error, "cannot trace it: %s", strerror(cause));

    char *status = procfs_read(process->directory, "status");
    char *scope = procfs_read(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope");
    struct stat memory;
    struct permission_facts facts = {
        .our_uid = geteuid(),
        .owner = process->uid,
        .same_ids = true,
        .we_have_ptrace_capability = capability_is_held(CAP_SYS_PTRACE),
        .has_more_capabilities = capability_set(status, "CapPrm") & ~our_capabilities(),
        /* The kernel gives the files of a process that is not dumpable to root. */
        .dumpable = fstatat(process->directory, "mem", &memory, 0) == 0 && memory.st_uid == process->uid,
        .we_are_filtered = prctl(PR_GET_SECCOMP) > 0,
        .yama_scope = scope ? (int)strtol(scope, NULL, 10) : 0,
    };
    for (unsigned i = 0; i < 3; i++)
        facts.same_ids &= procfs_number(status, "Uid", i) == geteuid() && procfs_number(status, "Gid", i) == getegid();
    free(scope);
    free(status);
    return diagnose_permission(&facts, error);
}

bool diagnose_tracer(pid_t tracer, struct error *error)
{
    char *status = procfs_read(AT_FDCWD, "/proc/%d/status", tracer);
    char name[64] = "unknown";
    sscanf(procfs_field(status, "Name"), " %63[^\n]", name);
    error_set(error, "process %ld (%s) is already tracing it", status ? procfs_number(status, "Tgid", 0) : tracer,
              name);
    free(status);
    return error_set_remedy(error, "detach that debugger and try again");
}

bool diagnose_frozen(const struct process *process, struct error *error)
{
    static const struct {
        const char *hierarchy, *mount, *file, *frozen;
    } freezers[] = {
        {"0::", "", "cgroup.events", "frozen 1"},
        {"0::", "/unified", "cgroup.events", "frozen 1"},
        {":freezer:", "/freezer", "freezer.state", "FROZEN"},
    };
    char *groups = procfs_read(process->directory, "cgroup");
    bool frozen = false;
    for (size_t i = 0; groups && i < LENGTH_OF(freezers) && !frozen; i++) {
        const char *group = strstr(groups, freezers[i].hierarchy);
        if (!group)
            continue;
        group += strlen(freezers[i].hierarchy);
        char *state = procfs_read(AT_FDCWD, "/sys/fs/cgroup%s%.*s/%s", freezers[i].mount, (int)strcspn(group, "\n"),
                                  group, freezers[i].file);
        frozen = state && strstr(state, freezers[i].frozen);
        free(state);
    }
    free(groups);
    if (!frozen)
        return true;
    error_set(error, "its control group is frozen");
    return error_set_remedy(error, "thaw it (docker unpause, systemctl thaw) and try again");
}
