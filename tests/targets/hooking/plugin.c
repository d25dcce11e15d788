/* A plugin that allocates as it is loaded and when it is called. NAME tells builds apart. */
#include "tests/targets/hooking/common.h"

#ifndef NAME
#define NAME plugin_leak
#endif

/* As libxml2 has them. A program that uses one gets a copy of that variable. */
void *(*plugin_malloc)(size_t) = malloc;
void (*plugin_free)(void *) = free;

__attribute__((constructor)) static void plugin_construct(void)
{
    for (int i = 0; i < 100; i++)
        free(KEEP(malloc(501)));
}

FRAME static void NAME(void)
{
    KEEP(malloc(502));
}

void *plugin_make(void)
{
    return KEEP(plugin_malloc(503));
}

void plugin_run(void)
{
    NAME();
    free(plugin_make());
}
