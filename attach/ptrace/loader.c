#include "attach/ptrace/loader.h"

#include "attach/base/clock.h"
#include "attach/ptrace/fork_gate.h"
#include "track/channel/control.h"

#include <bsd/stdlib.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define LOCK_PATIENCE (2 * MILLISECOND)

enum { PATH_SIZE = 96 };

static bool take_lock(struct remote *remote, uint64_t lock)
{
    if (!remote->libc->timedlock)
        return true;
    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    uint64_t nanoseconds = (uint64_t)limit.tv_nsec + LOCK_PATIENCE;
    limit = (struct timespec){limit.tv_sec + (time_t)(nanoseconds / SECOND), (long)(nanoseconds % SECOND)};
    /* Unlocking a recursive mutex that the thread did not get does nothing. */
    remote_defer(remote, remote->libc->unlock, ARGUMENTS(lock));
    return remote_call(remote, remote->libc->timedlock, ARGUMENTS(lock, remote_copy(remote, &limit, sizeof limit))) ==
           0;
}

bool loader_lock(struct remote *remote)
{
    return take_lock(remote, remote->libc->load_lock);
}

/* The program was inspected without the lock, so another heapattach may have loaded the library since. */
static uint64_t find_library(const struct program *program, const char *symbol, uint64_t *name)
{
    loader_list list = {0};
    program_list_loaded(program, &list);
    uint64_t address = 0;
    for (size_t i = 0; i < list.count && !address; i++) {
        const struct loader_entry *loaded = &list.items[i];
        const struct program_module *known = program_find(program, loaded->dynamic);
        struct mapped_object object;
        if ((known && known->object.dynamic == loaded->dynamic && known->role != ROLE_HEAPATTACH) ||
            !object_init(&object, program->process, loaded->bias))
            continue;
        address = object_find_address(&object, symbol);
        *name = loaded->name;
    }
    free(list.items);
    return address;
}

uint64_t loader_find_export(const struct program *program, const char *symbol)
{
    uint64_t name;
    return find_library(program, symbol, &name);
}

bool loader_explain(const struct process *process, const char *action, int cause, struct error *error)
{
    static const struct {
        int cause;
        const char *limit, *options;
    } limits[] = {
        {EMFILE, "open files", "--nofile=LIMIT"},
        {ENOMEM, "address space or data", "--as=LIMIT --data=LIMIT"},
        {EFBIG, "file size", "--fsize=LIMIT"},
    };
    error_set(error, "it cannot %s: %s", action, strerror(cause));
    for (size_t i = 0; i < LENGTH_OF(limits); i++)
        if (limits[i].cause == cause)
            error_set_remedy(error, "raise its limit on %s: prlimit --pid %d %s", limits[i].limit, process->pid,
                             limits[i].options);
    if (cause == EPERM || cause == EACCES || cause == ENOSYS)
        error_set_remedy(error, "its seccomp filter or security profile has to allow that");
    return false;
}

static uint64_t copy_string(struct remote *remote, const char *text)
{
    return remote_copy(remote, text, strlen(text) + 1);
}

static long open_remotely(struct remote *remote, uint64_t path, int flags)
{
    return remote_syscall(remote, SYS_openat, ARGUMENTS((uint64_t)AT_FDCWD, path, (uint64_t)(flags | O_CLOEXEC), 0700));
}

/* The loader gives its library to any later dlopen of the same name, be it the program's or another version's. */
static void spell_unusually(char *path, long file)
{
    enum { RANDOM_STEPS = 20 };
    char *end = stpcpy(path, "/proc/thread-self/./fd/");
    for (int step = 0; step < RANDOM_STEPS; step++)
        end = stpcpy(end, arc4random_uniform(2) ? "./" : "/");
    snprintf(end, PATH_SIZE - (size_t)(end - path), "%ld", file);
}

/* Returns a descriptor in the target or a negative errno. `path` is left empty if the target has no /proc. */
static long create_memfd(struct remote *remote, char *path)
{
    long file =
        remote_syscall(remote, SYS_memfd_create, ARGUMENTS(copy_string(remote, LIBRARY_MEMFD_NAME), MFD_CLOEXEC));
    if (file < 0)
        return file;
    remote_defer_syscall(remote, SYS_close, (uint64_t)file, 0);
    spell_unusually(path, file);
    long probe = open_remotely(remote, copy_string(remote, path), O_RDONLY);
    if (probe >= 0)
        remote_syscall(remote, SYS_close, ARGUMENTS((uint64_t)probe));
    if (probe == -EMFILE)
        return probe;
    if (probe < 0)
        path[0] = '\0';
    return file;
}

static bool allows_code(const struct process *process, const char *folder)
{
    char entry[PATH_SIZE];
    snprintf(entry, sizeof entry, "root%s", folder);
    int handle = process_open_entry(process, entry, O_PATH | O_DIRECTORY);
    struct statvfs mount;
    if (handle < 0)
        return false;
    bool allowed = fstatvfs(handle, &mount) == 0 && !(mount.f_flag & (ST_NOEXEC | ST_RDONLY));
    close(handle);
    return allowed;
}

/* The target creates and removes the file itself, so that no path in its root is written with our privileges. */
static long create_file(struct remote *remote, char *path)
{
    static const char *const folders[] = {"/tmp/", "/dev/shm/", "/var/tmp/", "/run/", "/"};
    for (size_t i = 0; i <= LENGTH_OF(folders); i++) {
        if (i < LENGTH_OF(folders) && !allows_code(remote->tracee->process, folders[i]))
            continue;
        snprintf(path, PATH_SIZE, "%s.%08" PRIx32 "." LIBRARY_MEMFD_NAME, i < LENGTH_OF(folders) ? folders[i] : "./",
                 arc4random());
        uint64_t name = copy_string(remote, path);
        long file = open_remotely(remote, name, O_WRONLY | O_CREAT | O_EXCL);
        if (file >= 0) {
            remote_defer_syscall(remote, SYS_unlinkat, (uint64_t)AT_FDCWD, name);
            remote_defer_syscall(remote, SYS_close, (uint64_t)file, 0);
            return file;
        }
    }
    return -1;
}

static bool write_library(struct remote *remote, long file, const void *library, size_t size, struct error *error)
{
    uint64_t address = remote_copy(remote, library, size);
    for (size_t done = 0; done < size;) {
        long count = remote_syscall(remote, SYS_write, ARGUMENTS((uint64_t)file, address + done, size - done));
        if (count <= 0)
            return loader_explain(remote->tracee->process, "store the library", (int)-count, error);
        done += (size_t)count;
    }
    return true;
}

/* A call gives only the low half of the message's address. The message is known by the path that it starts with. */
static const char *read_dlerror(struct remote *remote, const char *path, char *message, size_t size)
{
    uint32_t low_half = (uint32_t)remote_call(remote, remote->libc->dlerror, ARGUMENTS(0));
    struct maps maps;
    struct error ignored;
    const char *reason = NULL;
    maps_init(&maps, remote->tracee->process, &ignored);
    for (size_t i = 0; i < maps.mappings.count && !reason; i++) {
        const struct mapping *mapping = &maps.mappings.items[i];
        uint64_t address = mapping->start + (uint32_t)(low_half - (uint32_t)mapping->start);
        if (!mapping->inode && address < mapping->end &&
            process_read_string(remote->tracee->process, address, message, size) && strstr(message, path) == message)
            reason = message + strlen(path) + strspn(message + strlen(path), ": ");
    }
    maps_deinit(&maps);
    /* A second call frees the message. */
    remote_call(remote, remote->libc->dlerror, ARGUMENTS(0));
    return reason;
}

static bool call_dlopen(struct remote *remote, const struct program *program, const char *path, struct error *error)
{
    const struct libc *libc = remote->libc;
    if (libc->dlerror) {
        /* dlopen would free a message that the program has yet to ask for, so that is put aside. */
        uint64_t state = remote->errno_address + libc->dlerror_state_from_errno, none = 0;
        remote_defer_restoring(remote, state, sizeof none);
        remote_call(remote, libc->copy_words,
                    ARGUMENTS(state, remote_copy(remote, &none, sizeof none), sizeof none / sizeof(uint32_t)));
    }
    remote_call(remote, libc->dlopen, ARGUMENTS(copy_string(remote, path), libc->dlopen_flags));
    uint64_t name;
    if (remote->state == REMOTE_IN_HAND && find_library(program, CONTROL_SYMBOL, &name)) {
        /* Debuggers and backtrace libraries open an object by its name, and that descriptor's number will be reused. */
        process_write(program->process, name, LIBRARY_MEMFD_NAME, sizeof LIBRARY_MEMFD_NAME);
        return true;
    }
    char message[512];
    const char *reason = libc->dlerror ? read_dlerror(remote, path, message, sizeof message) : NULL;
    error_set(error, "it cannot load the library: %s", reason ? reason : "dlopen failed");
    if (reason && strstr(reason, "static TLS"))
        return error_set_remedy(error, "start it with GLIBC_TUNABLES=glibc.rtld.optional_static_tls=4096");
    return error_set_remedy(error,
                            "check its limits on memory (prlimit --pid %d --as --data), and that its security profile "
                            "lets it map code from a memfd",
                            program->process->pid);
}

/* Leaves the library in a file that the target can open by `path`, until the clean-ups have run. */
static bool store_library(struct remote *remote, const void *library, size_t size, char *path, struct error *error)
{
    size_t earlier_cleanups = remote->cleanup_count;
    long file = create_memfd(remote, path);
    if (file < 0)
        return loader_explain(remote->tracee->process, "open the library", (int)-file, error);
    if (!path[0]) {
        remote_clean_up(remote, earlier_cleanups);
        if (!filters_check(remote->filters, &(struct seccomp_call){.number = SYS_unlinkat}, error))
            return false;
        file = create_file(remote, path);
    }
    if (file < 0) {
        error_set(error, "it has no /proc and no folder to write in, so the library cannot be handed to it");
        return error_set_remedy(error, "mount /proc in its root, or a /tmp that it may write and run code from");
    }
    return write_library(remote, file, library, size, error);
}

enum loader_result loader_load(struct remote *remote, const struct program *program, const void *library, size_t size,
                               bool hold_forks, struct error *error)
{
    size_t earlier_cleanups = remote->cleanup_count;
    char path[PATH_SIZE];
    enum loader_result result = LOADER_FAILED;
    /* dlopen would wait for the list lock without a limit. fork does not reset that one, so it comes after the gate. */
    if (!store_library(remote, library, size, path, error))
        result = LOADER_FAILED;
    else if (hold_forks && !fork_gate_close(remote, program))
        result = LOADER_CANNOT_HOLD_FORKS;
    else if (!take_lock(remote, remote->libc->list_lock))
        result = LOADER_LIST_IS_BUSY;
    else if (call_dlopen(remote, program, path, error))
        result = LOADER_DONE;
    remote_clean_up(remote, earlier_cleanups);
    return result;
}
