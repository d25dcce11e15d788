/* Calls a jemalloc whose functions have been given a prefix. With LIBRARY it is a library that holds its own. */
#include "tests/targets/hooking/common.h"

#ifndef PREFIX
#define PREFIX "je_"
#endif
#define PREFIXED(name) __asm__(PREFIX name)
void *own_malloc(size_t size) PREFIXED("malloc");
void *own_mallocx(size_t size, int flags) PREFIXED("mallocx");
void *own_realloc(void *block, size_t size) PREFIXED("realloc");
void own_free(void *block) PREFIXED("free");
void own_sdallocx(void *block, size_t size, int flags) PREFIXED("sdallocx");

void use_own_allocator(void);

#ifndef HOST
FRAME void use_own_allocator(void)
{
    own_free(own_realloc(own_malloc(401), 40002));
    own_sdallocx(own_mallocx(403, 0), 403, 0);
    free(KEEP(malloc(404)));
}
#endif

#ifdef LIBRARY
void plugin_run(void)
{
    use_own_allocator();
}
#else
int main(void)
{
    return serve(use_own_allocator);
}
#endif
