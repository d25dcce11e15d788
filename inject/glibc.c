#include "inject/libc.h"
#include "track/base/system.h"

extern void *__libc_stack_end; /* NOLINT(bugprone-reserved-identifier) */

/* glibc 2.35 chains the namespaces behind version 2 of this structure. */
struct namespace_list {
    struct r_debug debug;
    const struct r_debug *next;
};

const struct link_map *libc_program(void)
{
    return _r_debug.r_map;
}

bool libc_is_loader(const struct link_map *map)
{
    return map->l_addr == _r_debug.r_ldbase && map != libc_program();
}

/* The loader's own _r_debug: a program that refers to the symbol has a stale copy. */
static const struct r_debug *first_namespace(void)
{
    for (const Elf64_Dyn *entry = libc_program()->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_DEBUG && entry->d_un.d_ptr)
            return (const struct r_debug *)entry->d_un.d_ptr;
    return &_r_debug;
}

const struct r_debug *libc_next_namespace(const struct r_debug *previous)
{
    if (!previous)
        return first_namespace();
    return previous->r_version >= 2 ? ((const struct namespace_list *)previous)->next : NULL;
}

bool libc_loaded_us_at_start(void)
{
    /* What is preloaded or linked is listed before the loader itself, and what dlopen loads comes after it. */
    const struct link_map *map = libc_program();
    while (map && map->l_ld != _DYNAMIC && !libc_is_loader(map))
        map = map->l_next;
    return map && map->l_ld == _DYNAMIC;
}

const Elf64_Dyn *_Atomic *libc_dynamic_entry_pointer(const struct link_map *map, unsigned tag)
{
    /* After its public part, a link_map has l_real, l_ns and l_libname, and then the array l_info. */
    return (const Elf64_Dyn *_Atomic *)(map + 1) + 3 + tag;
}

uintptr_t libc_first_stack_top(void)
{
    return (uintptr_t)__libc_stack_end;
}

uintptr_t libc_thread_stack_top(void)
{
    /* glibc keeps a thread's control block and TLS at the top of its stack. */
    return cpu_thread_pointer();
}

_Atomic unsigned *libc_thread_count(__typeof__(dlsym) *find_symbol)
{
    return find_symbol(RTLD_DEFAULT, "__nptl_nthreads");
}

/* The only way to pass an argument to the resolver. */
static __thread void (*pending)(void) __attribute__((tls_model("initial-exec")));

static void do_nothing(void)
{
}

/* glibc does not export the lock, but dlsym holds it while it calls the resolver of an indirect function. */
__attribute__((used)) static void (*run_pending(void))(void)
{
    void (*function)(void) = pending;
    pending = NULL;
    if (function)
        function();
    return do_nothing;
}

__attribute__((visibility("default"), ifunc("run_pending"))) void heapattach_under_load_lock(void);

bool libc_run_under_load_lock(__typeof__(dlsym) *find_symbol, void (*function)(void))
{
    void (*outer)(void) = pending;
    pending = function;
    find_symbol(RTLD_DEFAULT, "heapattach_under_load_lock");
    bool has_run = !pending;
    pending = outer;
    return has_run;
}
