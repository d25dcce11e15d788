#include "attach/entries/inlining.h"

#include "attach/entries/cpu.h"
#include "attach/symbols/readable_names.h"

#include <stdlib.h>
#include <sys/param.h>

enum { MOST_SLOW_PATHS = 64, MOST_CALLS = 1024, PIECE_BYTES = 1 << 18 };

struct slow_path_call {
    uint64_t address; /* Of the slow path, or of a call to it. */
    bool allocates;
    const char *caller; /* NULL for a part of the allocator. */
};

static bool has_any(const char *name, size_t length, const char *const *parts, bool at_end)
{
    for (; *parts; parts++) {
        const char *found = memmem(name, length, *parts, strlen(*parts));
        if (found && (!at_end || found + strlen(*parts) == name + length))
            return true;
    }
    return false;
}

/* A copy has arguments of the compiler's choosing, so it cannot be hooked. */
static const struct hooked_function *find_original(const struct allocator_kind *kind, const char *name)
{
    size_t length;
    if (symbol_part_of(name, &length) != SYMBOL_COPY ||
        !(has_any(name, length, kind->own_names, false) || strncmp(name, "je_", strlen("je_")) == 0))
        return NULL;
    for (size_t i = 0; i < hooked_function_count; i++)
        if (hooked_functions[i].group == GROUP_STANDARD && strncmp(hooked_functions[i].name, name, length) == 0 &&
            !hooked_functions[i].name[length])
            return &hooked_functions[i];
    return NULL;
}

static void find_slow_paths(struct inlining *inlining, const struct module_symbols *symbols)
{
    struct function_symbol symbol;
    for (int next = 0; module_symbols_next(symbols, &next, &symbol) && inlining->slow_paths.count < MOST_SLOW_PATHS;) {
        size_t length, unused;
        const char *name = symbol_identifier(symbol.name, &length);
        if (!symbol.is_defined || !length || symbol_part_of(symbol.name, &unused) == SYMBOL_COLD_PART)
            continue;
        const struct hooked_function *original = find_original(inlining->kind, symbol.name);
        if (!original && !has_any(name, length, inlining->kind->slow_paths, true))
            continue;
        bool allocates = original ? original->shape != SHAPE_FREE : strstr(name, "malloc") != NULL;
        ARRAY_PUSH(&inlining->slow_paths, (struct slow_path_call){symbol.address, allocates, NULL});
    }
}

static void note_branch(void *context, uint64_t source, uint64_t target, bool is_call)
{
    struct inlining *inlining = context;
    (void)is_call;
    for (size_t i = 0; i < inlining->slow_paths.count && inlining->calls.count < MOST_CALLS; i++)
        if (inlining->slow_paths.items[i].address == target)
            ARRAY_PUSH(&inlining->calls,
                       (struct slow_path_call){source, inlining->slow_paths.items[i].allocates, NULL});
}

/* From the file, so that the process does not have to bring in all of its code. */
static void find_calls(struct inlining *inlining, const struct module_symbols *symbols)
{
    struct cpu_branch_search search = {UINT64_MAX, 0, note_branch, inlining};
    for (size_t i = 0; i < inlining->slow_paths.count; i++) {
        search.lowest_target = MIN(search.lowest_target, inlining->slow_paths.items[i].address);
        search.highest_target = MAX(search.highest_target, inlining->slow_paths.items[i].address);
    }
    uint8_t *code = xreallocarray(NULL, PIECE_BYTES, 1);
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(symbols->image->elf, i, &segment); i++) {
        uint64_t size = segment.p_type == PT_LOAD && segment.p_flags & PF_X ? segment.p_filesz : 0;
        for (uint64_t at = 0; at < size; at += PIECE_BYTES - CPU_JUMP_BYTES) {
            size_t length = MIN(size - at, PIECE_BYTES);
            if (!elf_file_read(symbols->image, segment.p_offset + at, code, length))
                break;
            cpu_visit_far_branches(code, length, symbols->module->object.bias + segment.p_vaddr + at, search);
        }
    }
    free(code);
}

static int compare_with_function(const void *key, const void *item)
{
    const struct function_symbol *symbol = key;
    uint64_t address = ((const struct slow_path_call *)item)->address;
    return address < symbol->address ? 1 : address - symbol->address < symbol->size ? 0 : -1;
}

static void name_callers(struct inlining *inlining, const struct module_symbols *symbols)
{
    struct slow_path_call *calls = inlining->calls.items, *end = calls + inlining->calls.count;
    struct function_symbol symbol;
    for (int next = 0; module_symbols_next(symbols, &next, &symbol);) {
        struct slow_path_call *call =
            bsearch(&symbol, calls, inlining->calls.count, sizeof *calls, compare_with_function);
        if (!call || has_any(symbol.name, strlen(symbol.name), inlining->kind->own_names, false))
            continue;
        while (call > calls && compare_with_function(&symbol, call - 1) == 0)
            call--;
        for (; call < end && compare_with_function(&symbol, call) == 0; call++)
            call->caller = symbol.name;
    }
}

void inlining_init(struct inlining *inlining, const struct module_symbols *symbols, const struct allocator_kind *kind)
{
    *inlining = (struct inlining){.kind = kind};
    find_slow_paths(inlining, symbols);
    if (inlining->slow_paths.count && symbols->image)
        find_calls(inlining, symbols);
    if (inlining->calls.count)
        name_callers(inlining, symbols);
}

void inlining_deinit(struct inlining *inlining)
{
    free(inlining->slow_paths.items);
    free(inlining->calls.items);
}

/* By address, for a function of several names, and by name, for a part that lies elsewhere. */
static bool is_hooked(const struct slow_path_call *call, const struct inventory *inventory)
{
    size_t length;
    symbol_part_of(call->caller, &length);
    for (size_t i = 0; i < inventory->functions.count; i++) {
        const struct entry_function *function = &inventory->functions.items[i];
        if (call->address - function->address < function->size ||
            (strlen(function->name) == length && strncmp(function->name, call->caller, length) == 0))
            return true;
    }
    return false;
}

static const char *find_unhooked_caller(const struct inlining *inlining, const struct inventory *inventory,
                                        bool allocates)
{
    for (size_t i = 0; i < inlining->calls.count; i++) {
        const struct slow_path_call *call = &inlining->calls.items[i];
        if (call->caller && call->allocates == allocates && !is_hooked(call, inventory))
            return call->caller;
    }
    return NULL;
}

bool inlining_has_unhooked_caller(const struct inlining *inlining, const struct inventory *inventory)
{
    return find_unhooked_caller(inlining, inventory, true) || find_unhooked_caller(inlining, inventory, false);
}

/* A free that goes unseen makes a leak seem larger, and never hides one. */
void inlining_report(const struct inlining *inlining, struct inventory *inventory)
{
    struct readable_names names = {0};
    const char *allocator = find_unhooked_caller(inlining, inventory, true);
    const char *releaser = find_unhooked_caller(inlining, inventory, false);
    if (allocator)
        inventory_keep_first(&inventory->unseen,
                             xasprintf("the compiler has inlined %s into %.200s, whose allocations cannot be seen; "
                                       "link the allocator without link-time optimisation",
                                       inlining->kind->name, readable_names_function(&names, allocator)));
    if (releaser)
        inventory_add_note(inventory,
                           xasprintf("the compiler has inlined %s into %.200s, so what that frees can seem to leak",
                                     inlining->kind->name, readable_names_function(&names, releaser)));
    readable_names_deinit(&names);
}
