/* Finds the functions and the private state of glibc that an injection relies on. */
#include "attach/ptrace/libc.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

enum { MOST_NAMESPACES = 16, CONTENDED = 2, LARGEST_LOADER_STATE = 1 << 20 };

#define INTERNAL_DLOPEN_FLAG UINT64_C(0x80000000)

/* Three fields of the loader's _rtld_global. Their offset varies between releases, so they are found by their values.
 */
struct loader_locks {
    uint64_t namespace_count;
    pthread_mutex_t load, list;
};

/* The kind alone is not enough: a lock that is held has the same value, 1, in other fields. */
static bool is_recursive_mutex(const pthread_mutex_t *mutex)
{
    return mutex->__data.__kind == PTHREAD_MUTEX_RECURSIVE && (unsigned)mutex->__data.__lock <= CONTENDED &&
           !mutex->__data.__list.__prev && !mutex->__data.__list.__next;
}

static void find_locks(struct libc *libc, const struct mapped_object *loader)
{
    Elf64_Sym state;
    if (!object_find_symbol(loader, "_rtld_global", &state) || state.st_size > LARGEST_LOADER_STATE)
        return;
    uint64_t address = loader->bias + state.st_value;
    char *bytes = xcalloc(state.st_size + 1, 1);
    size_t size = process_read(loader->process, address, bytes, state.st_size) ? state.st_size : 0;
    for (size_t at = 0; at + sizeof(struct loader_locks) <= size && !libc->load_lock; at += sizeof(uint64_t)) {
        const struct loader_locks *locks = (const void *)(bytes + at);
        if (locks->namespace_count >= 1 && locks->namespace_count <= MOST_NAMESPACES &&
            is_recursive_mutex(&locks->load) && is_recursive_mutex(&locks->list)) {
            libc->namespace_count = address + at;
            libc->load_lock = address + at + offsetof(struct loader_locks, load);
            libc->list_lock = address + at + offsetof(struct loader_locks, list);
        }
    }
    free(bytes);
}

/* Before 2.34 dlopen is in libdl, which may not be loaded. libc has an entry of its own, which leaves dlerror alone. */
static void find_dlopen(struct libc *libc, const struct mapped_object *object)
{
    Elf64_Sym errno_symbol, state_symbol;
    libc->dlopen_flags = RTLD_NOW;
    libc->dlopen = object_find_address(object, "dlopen");
    if (libc->dlopen && object_find_symbol(object, "errno", &errno_symbol) &&
        object_find_symbol(object, "__libc_dlerror_result", &state_symbol)) {
        libc->dlerror = object_find_address(object, "dlerror");
        libc->dlerror_state_from_errno = state_symbol.st_value - errno_symbol.st_value;
    } else {
        libc->dlopen = object_find_address(object, "__libc_dlopen_mode");
        libc->dlopen_flags |= INTERNAL_DLOPEN_FLAG;
    }
}

bool libc_init(struct libc *libc, const struct program *program, struct error *error)
{
    const struct mapped_object *object = &program->libc->object;
    *libc = (struct libc){
        .syscall = object_find_address(object, "syscall"),
        .raise = object_find_address(object, "raise"),
        /* Unlike memcpy, this is a plain function, not one that picks a variant for the processor. */
        .copy_words = object_find_address(object, "wmemcpy"),
        .errno_location = object_find_address(object, "__errno_location"),
        .lock_out_forks = object_find_address(object, "_IO_list_lock"),
        .let_forks_in = object_find_address(object, "_IO_list_unlock"),
        .register_atfork = object_find_address(object, "__register_atfork"),
    };
    find_dlopen(libc, object);
    find_locks(libc, &program->loader->object);
    if (program->executable && !object_find_address(&program->executable->object, "_r_debug"))
        libc->debug = object_find_address(&program->loader->object, "_r_debug");
    /* Before 2.34 these are in libpthread, and a program without that has no threads. */
    const struct mapped_object *threads = libc->dlerror || !program->libpthread ? object : &program->libpthread->object;
    libc->timedlock = object_find_address(threads, "pthread_mutex_timedlock");
    libc->unlock = object_find_address(threads, "pthread_mutex_unlock");

    if (cpu_find_gadgets(&libc->gadgets, object) && libc->syscall && libc->raise && libc->copy_words &&
        libc->errno_location && libc->dlopen && libc->load_lock && libc->lock_out_forks && libc->let_forks_in &&
        libc->register_atfork)
        return true;
    error_set(error, "its C library, %s, is not laid out like any known glibc", program->libc->path);
    return error_set_remedy(error, "start the program with heapattach run");
}
