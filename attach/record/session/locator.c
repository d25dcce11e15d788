#include "attach/record/session/locator.h"

#include <bsd/string.h>
#include <stdlib.h>
#include <unistd.h>

void locator_deinit(struct locator *locator)
{
    locator_forget_maps(locator);
    for (size_t i = 0; i < locator->modules.count; i++)
        free(locator->modules.items[i]);
    free(locator->modules.items);
}

void locator_forget_maps(struct locator *locator)
{
    if (locator->has_maps)
        maps_deinit(&locator->maps);
    locator->has_maps = false;
}

const struct located_module *locator_find(const struct locator *locator, uint64_t address)
{
    for (size_t i = locator->modules.count; i-- > 0;) {
        const struct module_layout *layout = &locator->modules.items[i]->module.layout;
        if (layout->start <= address && address < layout->end)
            return locator->modules.items[i];
    }
    return NULL;
}

/* One look at the maps serves all the modules that arrive together. */
static const struct mapping *find_mapping(struct locator *locator, uint64_t start)
{
    const struct mapping *mapping = locator->has_maps ? maps_find(&locator->maps, start) : NULL;
    if (mapping && mapping->path[0] && mapping->offset == 0 && !locator_find(locator, start))
        return mapping;
    locator_forget_maps(locator);
    struct error unused;
    locator->has_maps = maps_init(&locator->maps, locator->process, &unused);
    return locator->has_maps ? maps_find(&locator->maps, start) : NULL;
}

/* A plugin that is loaded over and over keeps its entry. */
static bool move_to_end(struct locator *locator, const struct module *module)
{
    struct located_module **modules = locator->modules.items;
    for (size_t i = 0; i < locator->modules.count; i++) {
        struct located_module *known = modules[i];
        if (known->module.layout.start == module->layout.start && strcmp(known->module.path, module->path) == 0 &&
            module->build_id_size && memcmp(known->module.build_id, module->build_id, sizeof module->build_id) == 0) {
            memmove(&modules[i], &modules[i + 1], (locator->modules.count - i - 1) * sizeof(struct located_module *));
            modules[locator->modules.count - 1] = known;
            return true;
        }
    }
    return false;
}

static void correct_path(const struct locator *locator, const struct mapping *first, struct module *module)
{
    const struct mapping *file =
        first ? maps_find_object_file(&locator->maps, locator->process, module->layout.start) : NULL;
    const struct mapping *mapping = file ? file : first;
    /* The vDSO keeps the loader's name for it, by which heaptrack knows that there is no file. */
    if (mapping && mapping->path[0] == '/') {
        strlcpy(module->path, mapping->path, sizeof module->path);
    } else if (module->is_executable && !module->path[0]) {
        /* The loader has no name for the program, and the warning that its file is missing needs one. */
        char *path = process_executable_path(locator->process);
        strlcpy(module->path, path, sizeof module->path);
        free(path);
    }
}

void locator_add(struct locator *locator, struct module *module)
{
    const struct mapping *mapping = find_mapping(locator, module->layout.start);
    correct_path(locator, mapping, module);
    if (!locator->symbols || move_to_end(locator, module))
        return;

    struct symbol_source source = {
        .fd = mapping ? maps_open_file(&locator->maps, locator->process, module->layout.start) : -1,
        .root_fd = process_open_root(locator->process),
        .build_id = module->build_id,
        .build_id_size = module->build_id_size,
    };
    /* A process that has gone has no root, and its paths mean nothing in ours. */
    if (source.root_fd < 0)
        source.root_fd = NO_ROOT;
    source.path = source.fd >= 0 ? module->path : "";
    struct located_module *located = xcalloc(1, sizeof *located);
    *located = (struct located_module){*module, symbol_file_open(locator->symbols, &source)};
    ARRAY_PUSH(&locator->modules, located);
    if (source.root_fd >= 0)
        close(source.root_fd);
}
