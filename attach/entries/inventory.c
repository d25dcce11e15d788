#include "attach/entries/inventory.h"

#include "attach/base/text.h"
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
    note_append(&inventory->note, text);
    free(text);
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

static void add_modules(struct inventory *inventory, struct index *examined, const struct program *program,
                        const struct inventory_request *request)
{
    struct index rows = function_rows_create();
    bool *is_found = xcalloc(request->named.count + 1, sizeof *is_found);
    for (size_t i = 0; i < program->modules.count; i++) {
        const struct program_module *module = &program->modules.items[i];
        uint32_t unused;
        if (!may_hold_allocator(program, module) ||
            !index_add(examined, hash_combine(key_of_text(module->path), module->object.start), &unused))
            continue;
        struct module_symbols symbols;
        struct module_contents contents;
        module_symbols_init(&symbols, program, module, request->debug_dirs, request->debug_dir_count);
        module_allocator_add(inventory, &contents, program, &symbols, &rows, request->mappings);
        if (module == program->executable)
            blind_spots_examine_executable(inventory, program, &symbols, &contents);
        else if (module != program->libc)
            blind_spots_examine_library(inventory, &symbols, &contents);
        named_functions_add(inventory, &symbols, &request->named, is_found);
        module_symbols_deinit(&symbols);
    }
    for (size_t i = request->named.count; i-- > 0;)
        inventory->missing = is_found[i] ? inventory->missing : request->named.items[i].name;
    free(is_found);
    index_deinit(&rows);
}

void inventory_init(struct inventory *inventory, const struct program *program, const struct inventory_request *request)
{
    *inventory = (struct inventory){0};
    add_modules(inventory, &inventory->examined, program, request);
    blind_spots_examine_process(inventory, program);
}

static bool needs_entry_hooks(const struct inventory *inventory, size_t allocator)
{
    bool needs = false;
    for (size_t i = 0; i < inventory->functions.count; i++) {
        const struct entry_function *function = &inventory->functions.items[i];
        if (function->allocator == allocator && function->has_slots)
            return false;
        needs |= function->allocator == allocator;
    }
    return needs;
}

/* A plugin may be loaded again and again. */
static void append_if_new(struct inventory *inventory, char **note, const char *text)
{
    uint32_t unused;
    if (text && index_add(&inventory->examined, key_of_text(text), &unused))
        note_append(note, text);
}

void inventory_note_late_modules(struct inventory *inventory, const struct program *program,
                                 const struct inventory_request *request, char **note)
{
    struct inventory late = {0};
    add_modules(&late, &inventory->examined, program, request);
    for (size_t i = 0; i < late.allocators.count; i++) {
        char *text = xasprintf("%s was loaded after the recording began, so calls to what it holds (%s) are not seen; "
                               "attach again once it is loaded",
                               late.allocators.items[i].path, late.allocators.items[i].name);
        if (needs_entry_hooks(&late, i))
            append_if_new(inventory, note, text);
        free(text);
    }
    append_if_new(inventory, note, late.note);
    inventory_deinit(&late);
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
    index_deinit(&inventory->examined);
}
