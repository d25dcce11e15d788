#include "inject/patch.h"

#include "inject/api_link.h"
#include "inject/bindings.h"
#include "inject/entry_hooks.h"
#include "inject/environment.h"
#include "inject/modules.h"
#include "inject/session.h"
#include "inject/symbol_copy.h"
#include "inject/word_writer.h"
#include "track/base/allocators.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* CHECK changes nothing, and warns of slots that are not hooked. */
enum patch_action { HOOK, CHECK, UNHOOK };

/* All of this is guarded by the loader's load lock. */
static struct patch_choices chosen;
static bool is_patched, loader_free_is_hooked;
static bool is_catching_up; /* The objects being hooked have been running for a while. */
static void *libc_dlsym;
static uint64_t first_definitions_seen[MAX_FUNCTIONS / 64]; /* A bit for each of `hooked_functions`. */

/* The pages that the loader makes read-only once it has relocated the object. */
static struct relro {
    uintptr_t start, end;
} relro_of(const struct linked_object *object)
{
    const Elf64_Phdr *header = object_find_header(object, PT_GNU_RELRO, 0);
    uintptr_t start = header ? object->bias + header->p_vaddr : 0;
    return (struct relro){start, header ? page_start(start + header->p_memsz) : 0};
}

/* The loader has yet to protect its pages, and could do so between our look at one and our write to it. */
static bool seems_to_be_loading(const struct linked_object *object)
{
    struct relro relro = relro_of(object);
    return page_start(relro.start) < relro.end && address_is_writable(relro.end - sizeof(uintptr_t));
}

/* In any other object, functions of the same names only forward to an allocator. */
static bool is_allocator(const struct linked_object *object)
{
    for (const struct allocator_kind *kind = allocator_kinds; kind < allocator_kinds + ALLOCATOR_COUNT; kind++)
        if (kind->is_hooked && object_find_function(object, kind->symbols[0], NULL))
            return !object_is_loader(object);
    return false;
}

static bool is_chosen(const struct hooked_function *function)
{
    return !shape_is_mapping(function->shape) || chosen.mappings;
}

static bool is_wanted(const struct hooked_function *function, bool in_allocator, bool in_libc)
{
    size_t index = (size_t)(function - hooked_functions);
    if (function->group != GROUP_STANDARD)
        return false;
    if (shape_is_allocators(function->shape))
        return in_allocator && !(in_libc && function->shape == SHAPE_COPY_STRING);
    return is_chosen(function) && !(first_definitions_seen[index / 64] >> index % 64 & 1);
}

static uintptr_t without_stubs(uintptr_t address)
{
    for (const struct binding *binding; (binding = binding_of_stub(address));)
        address = binding->definition;
    return address;
}

/* An allocator's function whose entry is hooked keeps its address, so that a copy of that stays equal to it. */
static const struct entry_patch *find_entry_hook(const struct hooked_function *function, uintptr_t definition)
{
    return shape_is_allocators(function->shape) ? entry_hooks_find(definition) : NULL;
}

static void hook_definition(struct word_writer *writer, const struct hooked_function *function, Elf64_Sym *symbol)
{
    const struct linked_object *object = writer->object;
    const struct entry_patch *patch = find_entry_hook(function, object->bias + symbol->st_value);
    if (patch) {
        binding_for_entry(function, patch);
        return;
    }
    symbol_copy_install(object);
    symbol = symbol_copy_find(object, symbol);
    uintptr_t real = object->bias + symbol->st_value;
    if (real < object->start || real >= object->end)
        return;
    const struct binding *binding = binding_for(function, real);
    if (!binding)
        session_warn(WARNING_TOO_MANY_DEFINITIONS);
    else if (!word_writer_replace(writer, (uintptr_t)&symbol->st_value, symbol->st_value,
                                  binding_stub(binding) - object->bias))
        session_warn(WARNING_UNHOOKED_SLOT);
}

static void hook_definitions(const struct linked_object *object)
{
    struct word_writer writer = {.object = object};
    bool in_allocator = is_allocator(object), in_libc = object_find_function(object, LIBC_SIGNATURE, NULL);
    if (!libc_dlsym && (in_libc || object_has_soname(object, LIBC_DLSYM_LIBRARY)))
        libc_dlsym = (void *)without_stubs((uintptr_t)object_find_address(object, "dlsym"));
    if (in_allocator && !in_libc && !entry_hooks_enclose(object) && !allocator_code_add(object->start, object->end))
        session_warn(WARNING_TOO_MANY_DEFINITIONS);

    for (size_t index = 0; index < hooked_function_count; index++) {
        const struct hooked_function *function = &hooked_functions[index];
        if (!is_wanted(function, in_allocator, in_libc))
            continue;
        for (Elf64_Sym *symbol = NULL; (symbol = object_find_function(object, function->name, symbol));) {
            hook_definition(&writer, function, symbol);
            first_definitions_seen[index / 64] |= UINT64_C(1) << index % 64;
        }
    }
    word_writer_close(&writer);
}

static void unhook_definitions(const struct linked_object *object)
{
    struct word_writer writer = {.object = object};
    bool in_allocator = is_allocator(object);
    symbol_copy_remove(object);
    for (const struct hooked_function *function = hooked_functions; function < hooked_functions + hooked_function_count;
         function++) {
        if (!in_allocator && shape_is_allocators(function->shape))
            continue;
        for (Elf64_Sym *symbol = NULL; (symbol = object_find_function(object, function->name, symbol));) {
            const struct binding *hooked = binding_of_stub(object->bias + symbol->st_value);
            if (hooked)
                word_writer_replace(&writer, (uintptr_t)&symbol->st_value, symbol->st_value,
                                    hooked->definition - object->bias);
        }
    }
    word_writer_close(&writer);
}

/* What a slot is to hold, or NULL for the definition itself. */
static const struct binding *choose_binding(const struct binding *known, bool is_only_called)
{
    const struct entry_patch *patch = find_entry_hook(known->function, known->definition);
    if (!patch)
        return binding_for(known->function, known->definition);
    return is_only_called && known->function->shape != SHAPE_REALLOCATE_SIX ? binding_for_entry(known->function, patch)
                                                                            : NULL;
}

/* Returns false for a slot that holds a definition and not its stub, where that lets calls go unseen. */
static bool patch_slot(struct word_writer *writer, uintptr_t slot, const char *name, bool is_only_called,
                       enum patch_action action)
{
    uintptr_t value = *(const volatile uintptr_t *)slot, original = without_stubs(value);
    const struct binding *binding = binding_find(name, original);
    bool is_recorded = binding && is_chosen(binding->function) && binding->function->shape < SHAPE_LOOKUP &&
                       !find_entry_hook(binding->function, original);
    if (action == CHECK)
        return value != original || !is_recorded;
    if (action == UNHOOK)
        return value == original || word_writer_replace(writer, slot, value, original);
    if (is_catching_up && value == original && is_recorded)
        session_warn(WARNING_LATE_ALLOCATOR);

    /* Where a program that is not position-independent takes the address of free, that is its own PLT stub. */
    bool is_loader_free =
        object_is_loader(writer->object) && strcmp(name, "free") == 0 && (binding || original == (uintptr_t)free);
    binding = binding ? choose_binding(binding, is_only_called) : NULL;
    if (is_loader_free && !(binding = binding_for(&loader_free, binding ? binding_stub(binding) : original)))
        return false;
    if (!binding || !is_chosen(binding->function))
        return true;
    bool replaced = value == binding_stub(binding) || word_writer_replace(writer, slot, value, binding_stub(binding));
    loader_free_is_hooked |= is_loader_free && replaced;
    return replaced;
}

/*
 * When the program uses a library's variable, such as libxml2's xmlFree, the loader copies it into the program. The
 * copy holds the function's address, but no relocation says so.
 */
static void patch_copied_variable(struct word_writer *writer, const Elf64_Rela *relocation, enum patch_action action)
{
    enum { LARGEST_TABLE = 256 };
    uintptr_t start = writer->object->bias + relocation->r_offset;
    size_t size = writer->object->symbols[ELF64_R_SYM(relocation->r_info)].st_size;
    if (start % sizeof start || size > LARGEST_TABLE)
        return;
    for (uintptr_t slot = start; slot + sizeof slot <= start + size; slot += sizeof slot) {
        const struct binding *binding = binding_find(NULL, without_stubs(*(const volatile uintptr_t *)slot));
        if (binding)
            patch_slot(writer, slot, binding->function->name, false, action);
    }
}

static void patch_relocations(struct word_writer *writer, struct relocations relocations, enum patch_action action)
{
    const struct linked_object *object = writer->object;
    for (const Elf64_Rela *relocation = relocations.first; relocation < relocations.end; relocation++) {
        uint64_t type = ELF64_R_TYPE(relocation->r_info);
        if (type == RELOCATION_COPY)
            patch_copied_variable(writer, relocation, action);
        if (type != RELOCATION_CALL && type != RELOCATION_ADDRESS && type != RELOCATION_DATA)
            continue;
        const char *name = object->names + object->symbols[ELF64_R_SYM(relocation->r_info)].st_name;
        uintptr_t slot = object->bias + relocation->r_offset;
        if (!binding_exists_for(name) || slot % sizeof slot || !address_is_readable(slot))
            continue;
        /* The program may have changed a variable since it was hooked, which is no failure. */
        bool must_be_hooked = action == HOOK || (action == CHECK && type != RELOCATION_DATA);
        if (!patch_slot(writer, slot, name, type == RELOCATION_CALL, action) && must_be_hooked)
            session_warn(WARNING_UNHOOKED_SLOT);
    }
}

/* No relocation leads to the loader's pointers to the allocator, so they are known by their values. */
static void patch_loader_pointers(struct word_writer *writer, enum patch_action action)
{
    static const char *const names[] = {LIBC_LOADER_ALLOCATOR};
    struct relro relro = relro_of(writer->object);
    for (uintptr_t slot = (relro.start + 7) & -(uintptr_t)8; slot < relro.end; slot += sizeof slot)
        for (size_t i = 0; *(const uintptr_t *)slot >= PAGE_BYTES && i < sizeof names / sizeof *names; i++)
            patch_slot(writer, slot, names[i], true, action);
}

static void patch_slots(const struct linked_object *object, enum patch_action action)
{
    struct word_writer writer = {.object = object};
    if (object_is_loader(object))
        patch_loader_pointers(&writer, action);
    patch_relocations(&writer, object->data_relocations, action);
    patch_relocations(&writer, object->call_relocations, action);
    word_writer_close(&writer);
}

static bool needs_hooking(struct linked_object *object, const struct link_map *map, bool all_are_loaded)
{
    return !modules_is_hooked(map) && object_init(object, map) && (all_are_loaded || !seems_to_be_loading(object));
}

static void hook_objects(bool all_are_loaded)
{
    struct linked_object object;
    FOR_EACH_LINK_MAP (map)
        if (needs_hooking(&object, map, all_are_loaded)) {
            if (object_is_this_library(&object))
                allocator_code_add(object.start, object.end);
            else
                hook_definitions(&object);
        }
    FOR_EACH_LINK_MAP (map)
        if (needs_hooking(&object, map, all_are_loaded)) {
            patch_slots(&object, HOOK);
            modules_add_hooked(&object);
        }
}

static void unhook_objects(void)
{
    struct linked_object object;
    /* Before anything is restored, since a slot that is rightly unhooked looks the same as one that was missed. */
    FOR_EACH_LINK_MAP (map)
        if (object_init(&object, map))
            patch_slots(&object, CHECK);
    FOR_EACH_LINK_MAP (map)
        if (object_init(&object, map))
            unhook_definitions(&object);
    FOR_EACH_LINK_MAP (map)
        if (object_init(&object, map)) {
            patch_slots(&object, UNHOOK);
            api_link_connect(&object, false);
        }
    is_patched = false;
}

/* The loader then keeps what it has bound in a table of its own, and leaves the slots unbound. */
static bool loader_watches_calls(void)
{
    struct linked_object object;
    FOR_EACH_LINK_MAP (map)
        if (object_init(&object, map) &&
            (object_find_address(&object, CPU_AUDIT_PLT_ENTER) || object_find_address(&object, CPU_AUDIT_PLT_EXIT)))
            return true;
    return environment_has(__environ, LIBC_PROFILE_VARIABLE);
}

long patch_all(struct patch_choices choices)
{
    if (!choices.is_program_start && loader_watches_calls())
        session_warn(WARNING_AUDITED_CALLS);
    chosen = choices;
    is_catching_up = false;
    is_patched = true;
    loader_free_is_hooked = false;
    allocator_code_clear();
    entry_hooks_add_libc_allocator();
    memset(first_definitions_seen, 0, sizeof first_definitions_seen);
    hook_objects(true);
    if (loader_free_is_hooked)
        return 0;
    /* Without it, the unwinder could read the tables of a module that is gone. */
    unhook_objects();
    return -ENOTSUP;
}

void patch_undo(void)
{
    if (is_patched)
        unhook_objects();
}

static void hook_new_objects(void)
{
    if (!is_patched || !process_begin_calls())
        return;
    is_catching_up = true;
    hook_objects(false);
    process_end_calls();
}

void patch_new_objects(void)
{
    if (process_page.generation && libc_dlsym && !modules_are_all_hooked())
        libc_run_under_load_lock(libc_dlsym, hook_new_objects);
}
