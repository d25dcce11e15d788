/* reloader LIBRARIES ROUNDS: loads ./filler0.so and so on, then in each round loads, calls and unloads ./a.so and
 * ./b.so. With -DPLUGIN=name this is such a plugin. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef PLUGIN
void *volatile sink;

void PLUGIN(void);

void PLUGIN(void)
{
    sink = malloc(SIZE);
}
#else
__attribute__((noinline)) static void use_plugin(const char *path, const char *function)
{
    void *plugin = dlopen(path, RTLD_NOW);
    ((void (*)(void))dlsym(plugin, function))();
    dlclose(plugin);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    for (long i = 0; i < strtol(argv[1], NULL, 10); i++) {
        char path[64];
        snprintf(path, sizeof path, "./filler%ld.so", i);
        if (!dlopen(path, RTLD_NOW))
            return 1;
    }
    for (long i = 0; i < strtol(argv[2], NULL, 10); i++) {
        use_plugin("./a.so", "from_a");
        use_plugin("./b.so", "from_b");
    }
    /* A stack that is first seen now, in a library that has been loaded all along. */
    use_plugin("./filler0.so", "from_filler");
    return 0;
}
#endif
