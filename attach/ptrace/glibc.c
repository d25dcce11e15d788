#include "attach/ptrace/glibc.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

enum { MOST_NAMESPACES = 16, CONTENDED = 2, LARGEST_LOADER_STATE = 1 << 20 };

#define INTERNAL_DLOPEN_FLAG UINT64_C(0x80000000)

/* Where this lies in the loader's state varies between releases. Nothing else in there looks like it. */
struct loader_locks {
    uint64_t namespace_count;
    pthread_mutex_t load, list;
};

/* A lock that is held has ones in other places too, so one field alone would match at the wrong offset. */
static bool is_recursive_mutex(const pthread_mutex_t *mutex)
{
    return mutex->__data.__kind == PTHREAD_MUTEX_RECURSIVE && (unsigned)mutex->__data.__lock <= CONTENDED &&
           !mutex->__data.__list.__prev && !mutex->__data.__list.__next;
}

static void find_locks(struct glibc *glibc, const struct object *loader)
{
    Elf64_Sym state;
    if (!object_find_symbol(loader, "_rtld_global", &state) || state.st_size > LARGEST_LOADER_STATE)
        return;
    uint64_t address = loader->bias + state.st_value;
    char *bytes = xcalloc(state.st_size + 1, 1);
    size_t size = process_read(loader->process, address, bytes, state.st_size) ? state.st_size : 0;
    for (size_t at = 0; at + sizeof(struct loader_locks) <= size && !glibc->load_lock; at += sizeof(uint64_t)) {
        const struct loader_locks *locks = (const void *)(bytes + at);
        if (locks->namespace_count >= 1 && locks->namespace_count <= MOST_NAMESPACES &&
            is_recursive_mutex(&locks->load) && is_recursive_mutex(&locks->list)) {
            glibc->namespace_count = address + at;
            glibc->load_lock = address + at + offsetof(struct loader_locks, load);
            glibc->list_lock = address + at + offsetof(struct loader_locks, list);
        }
    }
    free(bytes);
}

static void find_dlopen(struct glibc *glibc, const struct object *libc)
{
    Elf64_Sym errno_symbol, state_symbol;
    glibc->dlopen_flags = RTLD_NOW;
    glibc->dlopen = object_find_address(libc, "dlopen");
    if (glibc->dlopen && object_find_symbol(libc, "errno", &errno_symbol) &&
        object_find_symbol(libc, "__libc_dlerror_result", &state_symbol)) {
        glibc->dlerror = object_find_address(libc, "dlerror");
        glibc->dlerror_state_from_errno = state_symbol.st_value - errno_symbol.st_value;
    } else {
        glibc->dlopen = object_find_address(libc, "__libc_dlopen_mode");
        glibc->dlopen_flags |= INTERNAL_DLOPEN_FLAG;
    }
}

bool glibc_init(struct glibc *glibc, const struct program *program, struct error *error)
{
    const struct object *libc = &program->libc->object;
    *glibc = (struct glibc){
        .syscall = object_find_address(libc, "syscall"),
        .raise = object_find_address(libc, "raise"),
        /* Unlike memcpy, this is a plain function, not one that picks a variant for the processor. */
        .wmemcpy = object_find_address(libc, "wmemcpy"),
        .errno_location = object_find_address(libc, "__errno_location"),
        .lock_stream_list = object_find_address(libc, "_IO_list_lock"),
        .unlock_stream_list = object_find_address(libc, "_IO_list_unlock"),
        .register_atfork = object_find_address(libc, "__register_atfork"),
    };
    find_dlopen(glibc, libc);
    find_locks(glibc, &program->loader->object);
    if (program->executable && !object_find_address(&program->executable->object, "_r_debug"))
        glibc->debug = object_find_address(&program->loader->object, "_r_debug");
    const struct object *threads = glibc->dlerror || !program->libpthread ? libc : &program->libpthread->object;
    glibc->timedlock = object_find_address(threads, "pthread_mutex_timedlock");
    glibc->unlock = object_find_address(threads, "pthread_mutex_unlock");

    if (cpu_find_gadgets(&glibc->gadgets, libc) && glibc->syscall && glibc->raise && glibc->wmemcpy &&
        glibc->errno_location && glibc->dlopen && glibc->load_lock && glibc->lock_stream_list &&
        glibc->unlock_stream_list && glibc->register_atfork)
        return true;
    error_set(error, "its C library, %s, is not laid out like any known glibc", program->libc->path);
    return error_set_remedy(error, "start the program with heapattach run");
}
