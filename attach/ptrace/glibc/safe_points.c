/* Where in glibc a thread can be without being half-way through something that dlopen or malloc depends on. */
#include "attach/ptrace/libc.h"

#include "track/base/allocators.h"

#include <link.h>
#include <pthread.h>
#include <string.h>
#include <sys/param.h>

/* They hold the allocator's locks, the list of thread stacks or the list of exit handlers. */
static const char *const locking_functions[] = {
    "fork",
    "_Fork",
    "vfork",
    "pthread_create",
    "pthread_exit",
    "pthread_detach",
    "setuid",
    "setgid",
    "seteuid",
    "setegid",
    "setreuid",
    "setregid",
    "setresuid",
    "setresgid",
    "setgroups",
    "exit",
    "_exit",
    "__cxa_atexit",
    "__cxa_finalize",
    "__register_atfork",
    "__lll_lock_wait_private",
    NULL,
};

/* They take the lock on the list of streams, which is the one that locks out forks. */
static const char *const stream_list_functions[] = {"_IO_link_in",
                                                    "_IO_un_link",
                                                    "_IO_flush_all",
                                                    "_IO_flush_all_linebuffered",
                                                    "_IO_list_lock",
                                                    "_IO_list_unlock",
                                                    "fclose",
                                                    "pclose",
                                                    "freopen",
                                                    "freopen64",
                                                    NULL};

static const char *const loader_functions[] = {"dlopen", "dlclose", "dlsym", NULL};

static bool is_listed(const char *name, const char *const *list)
{
    for (size_t i = 0; list[i]; i++)
        if (name[0] == list[i][0] && strcmp(name, list[i]) == 0)
            return true;
    return false;
}

enum libc_function_kind libc_classify_function(const char *name)
{
    if (is_listed(name, allocator_kinds[ALLOCATOR_MALLOC].locking_functions))
        return FUNCTION_ALLOCATES;
    if (is_listed(name, locking_functions))
        return FUNCTION_HOLDS_LOCK;
    if (is_listed(name, stream_list_functions))
        return FUNCTION_TAKES_FORK_LOCK;
    return is_listed(name, loader_functions) ? FUNCTION_ENTERS_LOADER : FUNCTION_HARMLESS;
}

bool libc_function_waits_for_lock(const char *name)
{
    /* As in pthread_mutex_lock, but not pthread_cond_clockwait. */
    return strstr(name, "lock") && !strstr(name, "clock");
}

/*
 * While dlopen still looks for its file, it has changed nothing, and glibc lets an interposed malloc call dlopen
 * again. A loop of dlopen and dlclose is outside the lock only for nanoseconds, but spends much time here.
 */
static bool is_looking_for_file(const struct libc *libc, const struct program *program, const struct tracee *tracee,
                                bool will_load)
{
    uint64_t namespace_count;
    struct r_debug debug;
    /* Before 2.34, our library may need others, and searching for them can free a path that is being searched. */
    return cpu_syscall_number(&tracee->registers) == SYS_openat && (libc->dlerror || !will_load) &&
           object_contains(&program->loader->object, cpu_instruction_pointer(&tracee->registers)) &&
           process_read(tracee->process, libc->namespace_count, &namespace_count, sizeof namespace_count) &&
           namespace_count == 1 && process_read(tracee->process, libc->debug, &debug, sizeof debug) &&
           debug.r_state == RT_CONSISTENT;
}

bool libc_is_changing_loader(const struct libc *libc, const struct program *program, const struct tracee *tracee,
                             pid_t own_id, bool will_load)
{
    pthread_mutex_t load, list;
    if (!process_read(tracee->process, libc->load_lock, &load, sizeof load) ||
        !process_read(tracee->process, libc->list_lock, &list, sizeof list))
        return true;
    /* Before 2.34, in a program without libpthread, the loader keeps the count and sets no other field. */
    bool holds_load_lock = load.__data.__lock ? load.__data.__owner == own_id : load.__data.__count > 0;
    if (holds_load_lock && !(load.__data.__count == 1 && is_looking_for_file(libc, program, tracee, will_load)))
        return true;
    /* A callback of dl_iterate_phdr may call dlopen, but not half-way through taking or dropping that lock. */
    return list.__data.__lock && list.__data.__owner == own_id && !list.__data.__count;
}

/*
 * A loop that allocates and frees large blocks spends nearly all its time in free's munmap, where no lock is held.
 * free also unmaps whole heaps, and then does hold one. Their size is a power of two.
 */
bool libc_allocator_is_unlocked(const cpu_registers *registers, const char *name, size_t depth)
{
    uint64_t size = cpu_syscall_argument(registers, 1);
    if (cpu_syscall_number(registers) != SYS_munmap || powerof2(size))
        return false;
    /* The frames are munmap, perhaps one helper, and free. */
    return name ? strstr(name, "free") && depth <= 2 : depth == 1;
}
