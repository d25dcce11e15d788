/* An allocator that wraps libc's, and ends the process when it is given a block that is not its own. */
#include "tests/targets/hooking/common.h"

#include <dlfcn.h>

enum { MAGIC = 0x600db10c };

struct header {
    size_t magic, size;
};

void *malloc(size_t size)
{
    static void *(*next)(size_t);
    if (!next)
        next = dlsym(RTLD_NEXT, "malloc");
    struct header *header = next(size + sizeof *header);
    *header = (struct header){MAGIC, size};
    return header + 1;
}

void free(void *block)
{
    static void (*next)(void *);
    if (!next)
        next = dlsym(RTLD_NEXT, "free");
    if (!block)
        return;
    struct header *header = (struct header *)block - 1;
    REQUIRE(header->magic == MAGIC);
    header->magic = 0;
    next(KEEP(header));
}

void *calloc(size_t count, size_t size)
{
    return memset(KEEP(malloc(count * size)), 0, count * size);
}

void *realloc(void *block, size_t size)
{
    size_t old_size = block ? ((struct header *)block)[-1].size : 0;
    void *moved = malloc(size);
    if (block)
        memcpy(moved, block, old_size < size ? old_size : size);
    free(block);
    return moved;
}
