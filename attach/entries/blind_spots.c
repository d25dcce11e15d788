#include "attach/entries/blind_spots.h"

#include "attach/process/procfs.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

/* mimalloc maps nothing before its first allocation, and then asks for addresses that the kernel never picks. */
static bool has_mimalloc_addresses(const struct mapping *mapping)
{
    return mapping->start >= UINT64_C(2) << 40 && mapping->start < UINT64_C(30) << 40;
}

/* Its version 3 takes any address, for a gibibyte at a time. */
static bool may_be_mimalloc_heap(const struct mapping *mapping)
{
    return has_mimalloc_addresses(mapping) || mapping->end - mapping->start >= UINT64_C(1) << 30;
}

static bool has_anonymous_mapping(const struct program *program, bool (*fits)(const struct mapping *))
{
    for (size_t i = 0; i < program->maps.mappings.count; i++) {
        const struct mapping *mapping = &program->maps.mappings.items[i];
        if (!mapping->inode && mapping->protection & PROT_WRITE && fits(mapping))
            return true;
    }
    return false;
}

static bool has_setting(const struct process *process, const char *prefix)
{
    size_t size = 0;
    char *settings = procfs_read_descriptor(process_open_entry(process, "environ", O_RDONLY), &size);
    bool found = false;
    for (size_t at = 0; settings && at < size && !found; at += strlen(settings + at) + 1)
        found = strncmp(settings + at, prefix, strlen(prefix)) == 0;
    free(settings);
    return found;
}

/* CPython has bundled mimalloc since 3.13, the release that added this function. */
bool is_python_with_mimalloc(const struct mapped_object *object)
{
    return object_find_address(object, "Py_GetConstant");
}

/* A program that is only starting has no heap yet, so what it is about to do counts too. */
static bool python_uses_mimalloc(const struct program *program, const struct mapped_object *python)
{
    bool is_free_threaded = object_find_address(python, "_Py_MergeZeroLocalRefcount");
    return is_free_threaded || has_setting(program->process, "PYTHONMALLOC=mimalloc") ||
           has_anonymous_mapping(program, has_mimalloc_addresses);
}

/* Rust's linker drops an allocator that is not the program's own. */
static bool uses_mimalloc(const struct program *program, const struct module_symbols *symbols,
                          const struct module_contents *contents)
{
    return contents->has[ALLOCATOR_MALLOC] || !contents->imports_malloc ||
           module_symbols_has_constant(symbols, "/library/core/src/") ||
           has_anonymous_mapping(program, may_be_mimalloc_heap);
}

static bool holds_without_names(const struct module_symbols *symbols, const struct module_contents *contents,
                                size_t kind)
{
    const char *message = allocator_kinds[kind].message;
    return !contents->has[kind] && symbols->is_stripped && message && module_symbols_has_constant(symbols, message);
}

/* Only mimalloc can be seen to be idle: jemalloc and tcmalloc set up their heaps at the start, used or not. */
void blind_spots_examine_executable(struct inventory *inventory, const struct program *program,
                                    const struct module_symbols *symbols, const struct module_contents *contents)
{
    for (size_t i = 0; i < ALLOCATOR_COUNT; i++) {
        const struct allocator_kind *kind = &allocator_kinds[i];
        bool is_nameless = holds_without_names(symbols, contents, i);
        if (!is_nameless && (!contents->has[i] || (contents->is_hooked && kind->is_hooked)))
            continue;
        if (i == ALLOCATOR_MIMALLOC && is_python_with_mimalloc(&symbols->module->object))
            continue;
        if (is_nameless && contents->is_hooked && contents->has[ALLOCATOR_MALLOC])
            inventory_add_note(inventory, xasprintf("the executable is stripped, so of its %s only the functions "
                                                    "that it exports are seen",
                                                    kind->name));
        else if (i == ALLOCATOR_MIMALLOC && !uses_mimalloc(program, symbols, contents))
            inventory_add_note(inventory, xstrdup("the stripped executable holds mimalloc but has not used it so "
                                                  "far; calls to it would not be seen"));
        else
            inventory_keep_first(
                &inventory->unseen,
                xasprintf(
                    "the executable has %s%s linked in statically, and its calls to that allocator cannot be seen%s",
                    i == ALLOCATOR_MALLOC ? "its own " : "", kind->name,
                    is_nameless ? " without its symbols; install its debug file, or give --debug-dir" : ""));
    }
}

/* The program may never call that library, so this is a note. Growth in there is unexplained. */
void blind_spots_examine_library(struct inventory *inventory, const struct module_symbols *symbols,
                                 const struct module_contents *contents)
{
    /* All these allocators import it, and few other libraries, whose constants then need no search. */
    if (!contents->imports_madvise || contents->is_hooked || is_python_with_mimalloc(&symbols->module->object))
        return;
    for (size_t i = 0; i < ALLOCATOR_COUNT; i++)
        if (holds_without_names(symbols, contents, i))
            inventory_add_note(inventory, xasprintf("%s holds a %s of its own, whose calls cannot be seen without its "
                                                    "symbols; install its debug file, or give --debug-dir",
                                                    symbols->module->path, allocator_kinds[i].name));
}

/* Only since glibc 2.35 does the loader list the namespaces that dlmopen makes. */
static bool has_unlisted_namespace(const struct program *program)
{
    if (!program->libc)
        return false;
    size_t copies = 0;
    for (size_t i = 0; i < program->modules.count; i++)
        copies += strcmp(program->modules.items[i].object.soname, program->libc->object.soname) == 0;
    return copies > 1 && program_glibc_minor(program) < 35;
}

void blind_spots_examine_process(struct inventory *inventory, const struct program *program)
{
    for (size_t i = 0; i < program->modules.count; i++) {
        const struct mapped_object *object = &program->modules.items[i].object;
        if (is_python_with_mimalloc(object) && python_uses_mimalloc(program, object))
            inventory_keep_first(
                &inventory->unseen,
                xstrdup("this Python allocates from its bundled mimalloc, and those calls cannot be seen"));
    }
    if (has_unlisted_namespace(program))
        inventory_keep_first(
            &inventory->unseen,
            xstrdup("the process has used dlmopen, and before glibc 2.35 what that loads cannot be seen"));
}
