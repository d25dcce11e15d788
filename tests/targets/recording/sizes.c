/* Allocation patterns that are hard on sampling and on the ledger. The first argument names one. */
#include <stdlib.h>
#include <string.h>

static void *volatile previous;

__attribute__((noinline)) static void *get(size_t size)
{
    void *block = malloc(size);
    __asm__ volatile("");
    return block;
}

/* One stack leaks its small blocks and frees its large ones, so its mean size says nothing of the leak. */
static void mix(long count)
{
    for (volatile long i = 0; i < count; i++) {
        volatile size_t size = i % 20 ? 64 : 100000;
        previous = get(size);
        if (size > 64)
            free(previous);
    }
}

/* Each block outlives the next allocation, so none is temporary. */
static void overlap(long count)
{
    while (count--) {
        void *block = get(64);
        free(previous);
        previous = block;
    }
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    (strcmp(argv[1], "mix") == 0 ? mix : overlap)(strtol(argv[2], NULL, 10));
}
