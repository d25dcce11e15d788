#include "attach/entries/inventory.h"

#include "attach/entries/blind_spots.h"
#include "attach/entries/module_allocator.h"
#include "attach/entries/named_functions.h"

#include <stdlib.h>

void inventory_keep_first(char **place, char *text)
{
    if (*place)
        free(text);
    else
        *place = text;
}

void inventory_add_note(struct inventory *inventory, char *text)
{
    enum { ROOM_FOR_MORE = 500 };
    char *earlier = inventory->note;
    if (earlier && !inventory->is_note_full) {
        inventory->is_note_full = strlen(earlier) >= ROOM_FOR_MORE;
        inventory->note = inventory->is_note_full ? xasprintf("%s. There are more such gaps", earlier)
                                                  : xasprintf("%s. Also, %s", earlier, text);
        free(earlier);
    }
    inventory_keep_first(&inventory->note, text);
}

size_t inventory_add_allocator(struct inventory *inventory, char *name, const char *path)
{
    ARRAY_PUSH(&inventory->allocators, (struct found_allocator){name, xstrdup(path)});
    return inventory->allocators.count - 1;
}

const struct entry_function *inventory_find(const struct inventory *inventory, uint64_t address)
{
    for (size_t i = 0; i < inventory->functions.count; i++)
        if (inventory->functions.items[i].address == address)
            return &inventory->functions.items[i];
    return NULL;
}

void inventory_add_function(struct inventory *inventory, struct entry_function function, const char *name,
                            size_t length)
{
    enum { MOST_FUNCTIONS = 4 * MAX_FUNCTIONS };
    if (inventory_find(inventory, function.address))
        return;
    if (inventory->functions.count == MOST_FUNCTIONS) {
        inventory_keep_first(&inventory->unseen, xstrdup("the process has more allocators than can be hooked"));
        return;
    }
    function.name = xasprintf("%.*s", (int)length, name);
    ARRAY_PUSH(&inventory->functions, function);
}

static bool may_hold_allocator(const struct program *program, const struct program_module *module)
{
    return module->path[0] != '[' && module->role != ROLE_LOADER && module->role != ROLE_HEAPATTACH &&
           (module->role != ROLE_LIBC || module == program->libc);
}

void inventory_init(struct inventory *inventory, const struct program *program, const struct inventory_request *request)
{
    *inventory = (struct inventory){0};
    struct index rows = function_rows_create();
    bool *is_found = xcalloc(request->named.count + 1, sizeof *is_found);
    for (size_t i = 0; i < program->modules.count; i++) {
        const struct program_module *module = &program->modules.items[i];
        if (!may_hold_allocator(program, module))
            continue;
        struct module_symbols symbols;
        struct module_contents contents;
        module_symbols_init(&symbols, program, module, request->debug_dirs, request->debug_dir_count);
        module_allocator_add(inventory, &contents, program, &symbols, &rows, request->mappings);
        if (module == program->executable)
            blind_spots_examine_executable(inventory, program, &symbols, &contents);
        named_functions_add(inventory, &symbols, &request->named, is_found);
        module_symbols_deinit(&symbols);
    }
    blind_spots_examine_process(inventory, program);
    for (size_t i = request->named.count; i-- > 0;)
        inventory->missing = is_found[i] ? inventory->missing : request->named.items[i].name;
    free(is_found);
    index_deinit(&rows);
}

void inventory_deinit(struct inventory *inventory)
{
    for (size_t i = 0; i < inventory->allocators.count; i++) {
        free(inventory->allocators.items[i].name);
        free(inventory->allocators.items[i].path);
    }
    for (size_t i = 0; i < inventory->functions.count; i++)
        free(inventory->functions.items[i].name);
    free(inventory->allocators.items);
    free(inventory->functions.items);
    free(inventory->unseen);
    free(inventory->note);
    free(inventory->misnamed);
}
