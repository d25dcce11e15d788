/* Before glibc 2.34, malloc jumps on to __malloc_hook. Here that is a function which is hooked too. */
#include "tests/targets/hooking/common.h"

#include <dlfcn.h>

void *je_malloc(size_t size);

FRAME void *je_malloc(size_t size)
{
    static char blocks[1 << 20];
    static size_t used;
    return blocks + (used = (used + size) % sizeof blocks);
}

FRAME static void churn(void)
{
    void *volatile *hook = dlsym(RTLD_DEFAULT, "__malloc_hook");
    if (hook)
        *hook = je_malloc;
    for (int i = 0; i < 150000; i++)
        KEEP(malloc(24));
    if (hook)
        *hook = NULL;
}

int main(void)
{
    return serve(churn);
}
