/* Looks like a jemalloc whose fast path the compiler has inlined into WRAPPER. */
#include "tests/targets/hooking/common.h"

#ifndef WRAPPER
#define WRAPPER zmalloc
#endif

static _Alignas(16) char heap[1 << 20];
static size_t used;

FRAME void *je_malloc_default(size_t size)
{
    return heap + (used += size) - size;
}

static inline __attribute__((always_inline)) void *fast_path(size_t size)
{
    return size > 1000 ? KEEP(je_malloc_default(size)) : heap + (used += size) - size;
}

FRAME void *je_malloc(size_t size)
{
    return fast_path(size);
}

FRAME void *WRAPPER(size_t size)
{
    return fast_path(size);
}

FRAME static void *do_rallocx(void *block, size_t size, int flags, bool is_realloc, size_t *old_size, size_t *new_size)
{
    REQUIRE(!flags && is_realloc && !old_size && !new_size);
    return block ? heap + (used += size) - size : "<jemalloc>: Error in realloc()";
}

FRAME static void work(void)
{
    KEEP(WRAPPER(32));
    KEEP(do_rallocx(je_malloc(64), 16, 0, true, NULL, NULL));
}

int main(void)
{
    return serve(work);
}
