/* Looks like a mimalloc of which link-time optimisation has left only the function REMAINDER, and its slow path. */
#include "tests/targets/hooking/common.h"

#ifndef CALLEE
#define CALLEE slow_path
#define SLOW_PATH "_mi_malloc_generic"
#define REMAINDER "mi_other"
#endif

static _Alignas(16) char heap[1 << 20];
static size_t used;

void *slow_path(size_t size) __asm__(SLOW_PATH);
void *remainder_of_allocator(size_t size) __asm__(REMAINDER);

FRAME void *slow_path(size_t size)
{
    return heap + (used += size) - size;
}

FRAME void *remainder_of_allocator(size_t size)
{
    return KEEP(slow_path(size + 1));
}

FRAME static void work(void)
{
    KEEP(CALLEE(32));
}

int main(void)
{
    return serve(work);
}
