/* Linked with the plugin, and frees its blocks through its variable. */
#include "tests/targets/hooking/common.h"

extern void (*plugin_free)(void *);
void *plugin_make(void);

static void work(void)
{
    plugin_free(plugin_make());
}

int main(void)
{
    return serve(work);
}
