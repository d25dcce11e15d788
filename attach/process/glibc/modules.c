/* Tells glibc's modules and its release from their names and symbols. */
#include "attach/process/libc.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { OLDEST_MINOR = 28 };

enum libc_part libc_identify(const struct mapped_object *object)
{
    if (strncmp(object->soname, "ld-linux", strlen("ld-linux")) == 0)
        return PART_LOADER;
    if (strcmp(object->soname, "libc.so.6") == 0)
        return PART_MAIN;
    if (strcmp(object->soname, "libpthread.so.0") == 0)
        return PART_THREADS;
    return strcmp(object->soname, "libdl.so.2") == 0 ? PART_OTHER : PART_NONE;
}

bool libc_is_musl(const struct mapped_object *object)
{
    return object_find_address(object, "__dls3");
}

uint64_t libc_find_first_entry(const struct mapped_object *loader)
{
    /* The loader's state begins with it. _r_debug would not do, because an executable may have a copy of that. */
    uint64_t state = object_find_address(loader, "_rtld_global"), entry;
    return state && process_read(loader->process, state, &entry, sizeof entry) ? entry : 0;
}

void libc_find_allocator_code(const struct mapped_object *libc, uint64_t *start, uint64_t *end)
{
    /* These come from one source file, and the helpers that call them lie between them. */
    static const char *const names[] = {"malloc", "free", "realloc", "calloc", "memalign", "posix_memalign"};
    *start = UINT64_MAX;
    *end = 0;
    Elf64_Sym symbol;
    for (size_t i = 0; i < LENGTH_OF(names) && object_find_symbol(libc, names[i], &symbol); i++) {
        /* An earlier recording may have left the symbol pointing at a stub. */
        if (object_contains(libc, libc->bias + symbol.st_value)) {
            *start = MIN(*start, libc->bias + symbol.st_value);
            *end = MAX(*end, libc->bias + symbol.st_value + symbol.st_size);
        }
    }
}

unsigned program_glibc_minor(const struct program *program)
{
    /* Each release that adds a function names a symbol version after itself. This finds the newest. */
    static const char prefix[] = "GLIBC_2.";
    struct object_symbols symbols;
    object_symbols_init(&symbols, &program->libc->object);
    unsigned newest = 0;
    for (size_t i = 0; i < symbols.count; i++) {
        const char *name = symbols.names + symbols.items[i].st_name;
        if (strncmp(name, prefix, strlen(prefix)) == 0)
            newest = MAX(newest, (unsigned)strtoul(name + strlen(prefix), NULL, 10));
    }
    object_symbols_deinit(&symbols);
    return newest;
}

bool libc_malloc_may_forward(const struct program *program)
{
    enum { FIRST_MINOR_WITHOUT_MALLOC_HOOK = 34 };
    return program_glibc_minor(program) < FIRST_MINOR_WITHOUT_MALLOC_HOOK;
}

bool libc_check_release(const struct program *program, struct error *error)
{
    if (program_glibc_minor(program) >= OLDEST_MINOR)
        return true;
    error_set(error, "its glibc is older than 2.%d", OLDEST_MINOR);
    return error_set_remedy(error, "run it on a newer base image");
}
