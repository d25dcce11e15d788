/* Holds something that looks like mimalloc, and maps its heap as that does on first use.
 * Each line of input leaks a block: from it if the line is "bundled", otherwise from malloc. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void *volatile sink;

void *mi_malloc(size_t size);

__attribute__((noinline)) void *mi_malloc(size_t size)
{
    void *heap = mmap((void *)(4UL << 40), size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (heap == MAP_FAILED)
        fputs("mimalloc: error: no memory\n", stderr);
    return heap;
}

/* CPython 3.13 is known by the first of these, and its free-threaded build by the second. */
#ifdef PYTHON
int Py_GetConstant;
#endif
#ifdef FREE_THREADED
int free_threaded __asm__("_Py_MergeZeroLocalRefcount");
#endif

int main(void)
{
    setlinebuf(stdout);
    puts("ready");
    for (char line[32]; fgets(line, sizeof line, stdin); puts("done"))
        sink = strcmp(line, "bundled\n") == 0 ? mi_malloc(100) : malloc(100);
    return 0;
}
