/* Finds an allocator that the hooks cannot reach, above all one that is linked into the executable. */
#include "attach/process/program.h"

#include <gelf.h>
#include <string.h>
#include <unistd.h>

/* A stripped executable is known by a message that only the allocator itself contains. */
static const struct {
    const char *name, *symbols[5], *message;
} allocators[] = {
    {"jemalloc", {"je_malloc", "je_mallocx", "_rjem_malloc", "_rjem_mallocx"}, "<jemalloc>: Error in"},
    {"mimalloc", {"mi_malloc", "mi_malloc_aligned"}, "mimalloc: error: "},
    {"tcmalloc", {"tc_malloc", "TCMallocInternalMalloc"}, "TCMALLOC_RELEASE_RATE"},
    {"rpmalloc", {"rpmalloc"}, NULL},
    {"snmalloc", {"sn_malloc", "sn_rust_alloc"}, NULL},
    {"its own malloc", {"malloc"}, NULL},
};

enum { NO_ALLOCATOR = LENGTH_OF(allocators) };

static size_t match_symbol(const char *name)
{
    if (!strstr(name, "alloc"))
        return NO_ALLOCATOR;
    for (size_t i = 0; i < LENGTH_OF(allocators); i++)
        for (const char *const *symbol = allocators[i].symbols; *symbol; symbol++)
            if (strcmp(name, *symbol) == 0)
                return i;
    return NO_ALLOCATOR;
}

/* The searches return the first row of the table that fits. */
static size_t search_symbols(Elf *elf, Elf_Scn *section, const GElf_Shdr *header)
{
    size_t found = NO_ALLOCATOR;
    Elf_Data *data = elf_getdata(section, NULL);
    GElf_Sym symbol;
    for (int i = 0; gelf_getsym(data, i, &symbol); i++) {
        if (symbol.st_shndx == SHN_UNDEF || GELF_ST_TYPE(symbol.st_info) != STT_FUNC)
            continue;
        const char *name = elf_strptr(elf, header->sh_link, symbol.st_name);
        size_t match = name ? match_symbol(name) : NO_ALLOCATOR;
        found = match < found ? match : found;
    }
    return found;
}

static size_t search_messages(Elf_Scn *section)
{
    const Elf_Data *data = elf_rawdata(section, NULL);
    for (size_t i = 0; data && data->d_buf && i < LENGTH_OF(allocators); i++) {
        const char *message = allocators[i].message;
        if (message && memmem(data->d_buf, data->d_size, message, strlen(message)))
            return i;
    }
    return NO_ALLOCATOR;
}

static size_t search_file(int file)
{
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(file, ELF_C_READ_MMAP, NULL);
    Elf_Scn *constants = NULL;
    size_t found = NO_ALLOCATOR, section_names = 0;
    bool stripped = true;
    elf_getshdrstrndx(elf, &section_names);
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header))
            continue;
        const char *name = elf_strptr(elf, section_names, header.sh_name);
        if (name && strcmp(name, ".rodata") == 0)
            constants = section;
        if (header.sh_type == SHT_SYMTAB) {
            stripped = false;
            found = search_symbols(elf, section, &header);
        }
    }
    if (stripped)
        found = search_messages(constants);
    elf_end(elf);
    return found;
}

static size_t search_exports(const struct object *object)
{
    for (size_t i = 0; i < LENGTH_OF(allocators); i++)
        for (const char *const *symbol = allocators[i].symbols; *symbol; symbol++)
            if (object_find_address(object, *symbol))
                return i;
    return NO_ALLOCATOR;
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

char *process_find_blind_spots(const struct process *process)
{
    struct program program;
    struct error ignored;
    size_t found = NO_ALLOCATOR;
    if (program_init(&program, process, &ignored) && program.executable && program.executable != program.loader) {
        const struct object *executable = &program.executable->object;
        found = search_exports(executable);
        int file = found == NO_ALLOCATOR ? maps_open_file(&program.maps, process, executable->start) : -1;
        if (file >= 0) {
            found = search_file(file);
            close(file);
        }
    }
    bool is_partly_hidden = has_unlisted_namespace(&program);
    program_deinit(&program);
    if (found == NO_ALLOCATOR && is_partly_hidden)
        return xstrdup("the process has used dlmopen, and before glibc 2.35 what that loads cannot be seen");
    if (found == NO_ALLOCATOR)
        return NULL;
    return xasprintf("the executable has %s linked in statically, and its calls to that allocator cannot be seen",
                     allocators[found].name);
}
