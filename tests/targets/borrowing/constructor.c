/* constructor PLUGIN: the plugin's constructor waits for a mutex that the idle main thread holds until it hears a line.
 */
#include "common.h"

#include <dlfcn.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static const char *plugin;

void plugin_starts(void)
{
    say("ready");
    pthread_mutex_lock(&mutex);
}

static void *load(void *unused)
{
    REQUIRE(dlopen(plugin, RTLD_NOW));
    say("loaded");
    return unused;
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    plugin = argv[1];
    pthread_mutex_lock(&mutex);
    start_thread(load, NULL);
    hear();
    pthread_mutex_unlock(&mutex);
    while (hear())
        say("alive");
}
