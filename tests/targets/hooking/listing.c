/* listing PLUGIN: loads the plugin, and looks up a symbol while another thread stays in dl_iterate_phdr. */
#include "tests/targets/hooking/common.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

static pthread_barrier_t barrier;
static const char *path;

static int stay(struct dl_phdr_info *info, size_t size, void *context)
{
    (void)info, (void)size, (void)context;
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return 1;
}

static void *list(void *unused)
{
    dl_iterate_phdr(stay, NULL);
    return unused;
}

static void work(void)
{
    void *plugin = dlopen(path, RTLD_NOW);
    pthread_t thread;
    REQUIRE(plugin && pthread_create(&thread, NULL, list, NULL) == 0);
    pthread_barrier_wait(&barrier);
    REQUIRE(dlsym(plugin, "plugin_run"));
    pthread_barrier_wait(&barrier);
    pthread_join(thread, NULL);
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    path = argv[1];
    pthread_barrier_init(&barrier, NULL, 2);
    return serve(work);
}
