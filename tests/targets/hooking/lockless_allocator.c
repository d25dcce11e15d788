/* An allocator that a signal handler can enter or leave at any point. Blocks of 801 bytes all share one address. */
#include "tests/targets/hooking/common.h"

#include <stdatomic.h>

static _Alignas(16) char heap[64 << 20];
static _Atomic size_t used = 1024, frees;

void *malloc(size_t size)
{
    return size == 801 ? heap : heap + atomic_fetch_add(&used, (size | 15) + 1);
}

void *calloc(size_t count, size_t size)
{
    return heap + atomic_fetch_add(&used, (count * size | 15) + 1);
}

void *realloc(void *block, size_t size)
{
    return block ? memmove(malloc(size), block, size) : malloc(size);
}

void free(void *block)
{
    frees += block != NULL;
}
