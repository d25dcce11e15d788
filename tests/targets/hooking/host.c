/* host MODE PLUGIN...: loads plugins in turn and runs them. */
#include "tests/targets/hooking/common.h"

#include <dlfcn.h>
#include <iconv.h>

static char **plugins;

static void run(void *plugin)
{
    REQUIRE(plugin);
    void (*plugin_run)(void) = dlsym(plugin, "plugin_run");
    plugin_run();
}

static void reopen(void)
{
    for (char **name = plugins; *name; name++) {
        void *plugin = dlopen(*name, RTLD_LAZY);
        run(plugin);
        REQUIRE(dlclose(plugin) == 0);
    }
}

static void deep(void)
{
    run(dlopen(*plugins, RTLD_LAZY | RTLD_DEEPBIND));
}

static void load_only(void)
{
    REQUIRE(dlopen(*plugins, RTLD_LAZY));
}

static void apart(void)
{
    static void *plugin;
    plugin = plugin ? plugin : dlmopen(LM_ID_NEWLM, *plugins, RTLD_NOW);
    run(plugin);
}

static void convert(void)
{
    iconv_t conversion = iconv_open("UTF-16", "UTF-8");
    REQUIRE(conversion != (iconv_t)-1);
}

int main(int argc, char **argv)
{
    static const struct mode modes[] = {{"reopen", reopen}, {"deep", deep},       {"load_only", load_only},
                                        {"apart", apart},   {"convert", convert}, {0}};
    REQUIRE(argc >= 2);
    plugins = argv + 2;
    return serve(find_mode(modes, argv[1])->run);
}
