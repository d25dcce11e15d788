/* The functions through which a Rust program reaches a global allocator of its own. */
#include "tests/targets/hooking/common.h"

#ifndef ALLOC
#define ALLOC "__rust_alloc"
#define DEALLOC "__rust_dealloc"
#define REALLOC "__rust_realloc"
#endif

enum { HEADER = 16 };

void *rust_alloc(size_t size, size_t alignment) __asm__(ALLOC);
void rust_dealloc(char *block, size_t size, size_t alignment) __asm__(DEALLOC);
void *rust_realloc(char *block, size_t old_size, size_t alignment, size_t size) __asm__(REALLOC);

static size_t live_bytes;

FRAME void *rust_alloc(size_t size, size_t alignment)
{
    live_bytes += size;
    return (char *)aligned_alloc(alignment, size + HEADER) + HEADER;
}

FRAME void rust_dealloc(char *block, size_t size, size_t alignment)
{
    live_bytes -= size * (alignment > 0);
    free(block - HEADER);
}

FRAME void *rust_realloc(char *block, size_t old_size, size_t alignment, size_t size)
{
    void *larger = memcpy(rust_alloc(size, alignment), block, old_size);
    rust_dealloc(block, old_size, alignment);
    return larger;
}

FRAME static void work(void)
{
    rust_dealloc(rust_realloc(rust_alloc(501, 8), 501, 8, 502), 502, 8);
    KEEP(rust_alloc(503, 8));
#ifdef INLINED
    for (int i = 0; i < 2; i++)
        free((char *)rust_alloc(504, 8) - HEADER);
#endif
}

int main(void)
{
    return serve(work);
}
