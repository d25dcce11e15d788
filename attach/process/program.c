#include "attach/process/program.h"

#include "attach/process/libc.h"
#include "attach/process/procfs.h"
#include "track/base/allocators.h"
#include "track/base/hash.h"
#include "track/channel/control.h"

#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

enum { MOST_LOADED_OBJECTS = 1 << 16 };

static enum module_role find_role(const struct mapped_object *object)
{
    enum libc_part part = libc_identify(object);
    if (part != PART_NONE)
        return part == PART_LOADER ? ROLE_LOADER : ROLE_LIBC;
    if (object_find_address(object, CONTROL_SYMBOL))
        return ROLE_HEAPATTACH;
    if (!object_find_address(object, allocator_kinds[ALLOCATOR_MALLOC].symbols[0]))
        return ROLE_ORDINARY;
    /* No allocator defines poll, but a sanitizer's runtime does. */
    return object->has_interpreter || object_find_address(object, "poll") ? ROLE_HOLDS_ALLOCATOR : ROLE_ALLOCATOR;
}

/* Finds the module whose code is where the loader mapped it. `covered` is the end of the module before. */
static bool find_mapped_module(const struct program *program, const struct mapping *code, uint64_t covered,
                               struct program_module *module)
{
    const struct mapping *header = maps_find_header(&program->maps, code);
    if (!header || header->start < covered || !object_init(&module->object, program->process, header->start))
        return false;
    const struct mapping *file = maps_find_object_file(&program->maps, program->process, header->start);
    module->path = (file ? file : code)->path;
    return true;
}

/* A header is part of a copy, which has no file or a nameless one, or its file is mapped again for the data. */
static bool may_be_header(const struct maps *maps, const struct mapping *mapping)
{
    if (mapping->offset || !(mapping->protection & PROT_READ))
        return false;
    if (!mapping->inode || mapping->deleted)
        return true;
    for (const struct mapping *later = mapping + 1; later < maps->mappings.items + maps->mappings.count; later++)
        if (maps_have_same_file(mapping, later))
            return true;
    return false;
}

/* Finds the module whose code has been swapped for a copy. Its header starts the copy, or the constants before that. */
static bool find_copied_module(const struct program *program, const struct mapping *code, uint64_t covered,
                               struct program_module *module)
{
    const struct maps *maps = &program->maps;
    struct mapped_object *object = &module->object;
    for (size_t i = (size_t)(code - maps->mappings.items) + 1; i-- > 0;) {
        const struct mapping *header = &maps->mappings.items[i];
        if (header->start < covered ||
            (header != code && (header->shared || header->protection & (PROT_WRITE | PROT_EXEC))))
            break;
        if (!may_be_header(maps, header) || !object_init(object, program->process, header->start))
            continue;
        /* A copy that lies anywhere else is no module, and is not followed by the object's data. */
        const struct mapping *file = maps_find_object_file(maps, program->process, header->start);
        if (!file || !object_contains(object, code->start) || (object->dynamic && !object->symbols))
            break;
        module->path = file->path;
        return true;
    }
    return false;
}

/* Starts from code, so that data files and devices are never read. */
static void find_modules(struct program *program)
{
    const struct maps *maps = &program->maps;
    uint64_t covered = 0;
    for (size_t i = 0; i < maps->mappings.count; i++) {
        const struct mapping *code = &maps->mappings.items[i];
        if (!(code->protection & PROT_EXEC) || code->start < covered)
            continue;
        struct program_module module;
        if (!find_mapped_module(program, code, covered, &module) &&
            !find_copied_module(program, code, covered, &module))
            continue;
        module.role = find_role(&module.object);
        covered = module.object.end;
        ARRAY_PUSH(&program->modules, module);
    }
}

static void find_principal_modules(struct program *program)
{
    struct task_stat stat;
    if (procfs_read_thread_stat(program->process, process_find_live_thread(program->process), &stat))
        program->executable = program_find(program, stat.code_start);
    for (size_t i = 0; i < program->modules.count; i++)
        if (program->modules.items[i].role == ROLE_LOADER)
            program->loader = &program->modules.items[i];

    loader_list list = {0};
    program_list_loaded(program, &list);
    for (size_t i = 0; i < list.count; i++) {
        const struct program_module *module = program_find(program, list.items[i].dynamic);
        if (!module)
            continue;
        /* The kernel names the loader as the program when that was run as a command. */
        if (i == 0)
            program->executable = module;
        if (!program->libc && libc_identify(&module->object) == PART_MAIN)
            program->libc = module;
        if (!program->libpthread && libc_identify(&module->object) == PART_THREADS)
            program->libpthread = module;
        if (!program->heapattach && module->role == ROLE_HEAPATTACH)
            program->heapattach = module;
    }
    free(list.items);
}

bool program_init(struct program *program, const struct process *process, struct error *error)
{
    *program = (struct program){.process = process};
    if (!maps_init(&program->maps, process, error))
        return false;
    find_modules(program);
    find_principal_modules(program);
    return true;
}

void program_deinit(struct program *program)
{
    maps_deinit(&program->maps);
    free(program->modules.items);
    *program = (struct program){0};
}

static bool is_32_bit(const struct program *program)
{
    /* The first mapping of a file is the executable's or a library's, and either tells. */
    for (size_t i = 0; i < program->maps.mappings.count && !program->modules.count; i++) {
        const struct mapping *mapping = &program->maps.mappings.items[i];
        unsigned char identity[EI_NIDENT];
        if (mapping->inode && !mapping->shared &&
            process_read(program->process, mapping->start, identity, sizeof identity) &&
            memcmp(identity, ELFMAG, SELFMAG) == 0)
            return identity[EI_CLASS] == ELFCLASS32;
    }
    return false;
}

bool program_check(const struct program *program, struct error *error)
{
    if (is_32_bit(program)) {
        error_set(error, "it is a 32-bit program");
        return error_set_remedy(error, "profile a 64-bit build of it");
    }
    /* Without an executable, the kernel is still setting the program up. */
    const struct program_module *executable = program->executable;
    if (executable && executable != program->loader && !executable->object.has_interpreter &&
        !libc_is_musl(&executable->object)) {
        error_set(error, "it is statically linked, so no library can be loaded into it");
        return error_set_remedy(error, "link it dynamically against glibc; for the heap of a Go program, use pprof");
    }
    if (executable && !program->loader) {
        bool musl = false;
        for (size_t i = 0; i < program->modules.count; i++)
            musl |= libc_is_musl(&program->modules.items[i].object);
        error_set(error, "it uses %s, and heapattach needs glibc", musl ? "musl" : "an unknown C library");
        return error_set_remedy(error, "profile a build for glibc, such as one on Debian in place of Alpine");
    }
    return !program->libc || libc_check_release(program, error);
}

static int compare_address(const void *key, const void *item)
{
    uint64_t address = *(const uint64_t *)key;
    const struct mapped_object *object = &((const struct program_module *)item)->object;
    return address < object->start ? -1 : address >= object->end;
}

const struct program_module *program_find(const struct program *program, uint64_t address)
{
    if (!program->modules.count)
        return NULL;
    return bsearch(&address, program->modules.items, program->modules.count, sizeof(struct program_module),
                   compare_address);
}

uint64_t program_first_loaded(const struct program *program)
{
    return program->loader ? libc_find_first_entry(&program->loader->object) : 0;
}

static void list_from(const struct process *process, uint64_t first, loader_list *list)
{
    struct loader_entry entry = {.next = first};
    _Static_assert(offsetof(struct link_map, l_next) == offsetof(struct loader_entry, next), "same layout");
    while (list->count < MOST_LOADED_OBJECTS && process_read(process, entry.next, &entry, sizeof entry))
        ARRAY_PUSH(list, entry);
}

void program_list_loaded(const struct program *program, loader_list *list)
{
    list_from(program->process, program_first_loaded(program), list);
}

/* Without `maps`, of all entries. */
static uint64_t hash_list(const struct process *process, uint64_t first, const struct maps *maps)
{
    loader_list list = {0};
    list_from(process, first, &list);
    uint64_t hash = 1;
    for (size_t i = 0; i < list.count; i++)
        if (!maps || maps_find(maps, list.items[i].dynamic))
            hash = hash_combine(hash, list.items[i].dynamic);
    free(list.items);
    return hash;
}

uint64_t program_hash_loaded(const struct program *program, bool is_current)
{
    return hash_list(program->process, program_first_loaded(program), is_current ? NULL : &program->maps);
}

uint64_t process_hash_loaded(const struct process *process, uint64_t first)
{
    return hash_list(process, first, NULL);
}
