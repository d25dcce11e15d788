#include "inject/load_lock.h"

#include <dlfcn.h>
#include <stddef.h>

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

bool load_lock_run(void *dlsym_function, void (*function)(void))
{
    __typeof__(dlsym) *find_symbol = dlsym_function;
    void (*outer)(void) = pending;
    pending = function;
    find_symbol(RTLD_DEFAULT, "heapattach_under_load_lock");
    bool has_run = !pending;
    pending = outer;
    return has_run;
}
