/* A plugin whose constructor calls its host, if that has something for it to do. */
__attribute__((weak)) void plugin_starts(void);

__attribute__((constructor)) static void start(void)
{
    if (plugin_starts)
        plugin_starts();
}
