#include "attach/process/blind_spots.h"

#include "attach/base/mapping_guard.h"
#include "attach/process/procfs.h"
#include "attach/process/program.h"
#include "track/base/allocators.h"

#include <fcntl.h>
#include <gelf.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LARGEST_SECTION = 1 << 30 };

struct executable_contents {
    bool has[ALLOCATOR_COUNT];
    bool imports_malloc, is_rust;
};

static void match_symbol(struct executable_contents *contents, const char *name)
{
    for (size_t i = 0; i < ALLOCATOR_COUNT; i++)
        for (const char *const *symbol = allocator_kinds[i].symbols; *symbol; symbol++)
            contents->has[i] |= strcmp(name, *symbol) == 0;
}

static void search_symbols(struct executable_contents *contents, Elf *elf, Elf_Scn *section, const GElf_Shdr *header)
{
    Elf_Data *data = elf_getdata(section, NULL);
    GElf_Sym symbol;
    for (int i = 0; gelf_getsym(data, i, &symbol); i++) {
        const char *name = elf_strptr(elf, header->sh_link, symbol.st_name);
        /* Most names of a large program are long ones of C++, which no allocator has. */
        if (!name || (name[0] == '_' && name[1] == 'Z') || !strstr(name, "alloc"))
            continue;
        if (symbol.st_shndx == SHN_UNDEF)
            contents->imports_malloc |= strcmp(name, "malloc") == 0;
        else if (GELF_ST_TYPE(symbol.st_info) == STT_FUNC)
            match_symbol(contents, name);
    }
}

static bool has_text(Elf_Scn *section, const char *text)
{
    const Elf_Data *data = elf_rawdata(section, NULL);
    return data && data->d_buf && memmem(data->d_buf, data->d_size, text, strlen(text));
}

static void search_file(struct executable_contents *contents, int file)
{
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(file, ELF_C_READ_MMAP, NULL);
    Elf_Scn *constants = NULL;
    size_t section_names = 0;
    bool stripped = true;
    elf_getshdrstrndx(elf, &section_names);
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header) || header.sh_size > LARGEST_SECTION)
            continue;
        const char *name = elf_strptr(elf, section_names, header.sh_name);
        if (name && strcmp(name, ".rodata") == 0)
            constants = section;
        stripped &= header.sh_type != SHT_SYMTAB;
        if (header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM)
            search_symbols(contents, elf, section, &header);
    }
    for (size_t i = 0; stripped && i < ALLOCATOR_COUNT; i++)
        contents->has[i] |= allocator_kinds[i].message && has_text(constants, allocator_kinds[i].message);
    contents->is_rust = contents->has[ALLOCATOR_MIMALLOC] && has_text(constants, "/library/core/src/");
    elf_end(elf);
}

static struct executable_contents search_executable(const struct program *program)
{
    struct executable_contents contents = {0};
    if (!program->executable || program->executable == program->loader)
        return contents;
    const struct mapped_object *executable = &program->executable->object;
    for (size_t i = 0; i < ALLOCATOR_COUNT; i++)
        for (const char *const *symbol = allocator_kinds[i].symbols; *symbol; symbol++)
            contents.has[i] |= object_find_address(executable, *symbol) != 0;
    int file = maps_open_file(&program->maps, program->process, executable->start);
    if (file >= 0) {
        /* Once the process has gone, its owner may truncate the file. */
        mapping_guard_begin();
        search_file(&contents, file);
        mapping_guard_end();
        close(file);
    }
    return contents;
}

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
static const struct mapped_object *find_python_with_mimalloc(const struct program *program)
{
    for (size_t i = 0; i < program->modules.count; i++)
        if (object_find_address(&program->modules.items[i].object, "Py_GetConstant"))
            return &program->modules.items[i].object;
    return NULL;
}

/* A program that is only starting has no heap yet, so what it is about to do counts too. */
static bool python_uses_mimalloc(const struct program *program, const struct mapped_object *python)
{
    bool is_free_threaded = object_find_address(python, "_Py_MergeZeroLocalRefcount");
    return is_free_threaded || has_setting(program->process, "PYTHONMALLOC=mimalloc") ||
           has_anonymous_mapping(program, has_mimalloc_addresses);
}

/* Rust's linker drops an allocator that is not the program's own. */
static bool uses_mimalloc(const struct program *program, const struct executable_contents *contents)
{
    return contents->has[ALLOCATOR_MALLOC] || !contents->imports_malloc || contents->is_rust ||
           has_anonymous_mapping(program, may_be_mimalloc_heap);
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

/* Only mimalloc can be seen to be idle: jemalloc and tcmalloc set up their heaps at the start, used or not. */
static struct blind_spots examine(const struct program *program)
{
    struct blind_spots spots = {0};
    struct executable_contents contents = search_executable(program);
    const struct mapped_object *python = find_python_with_mimalloc(program);
    if (python && python_uses_mimalloc(program, python)) {
        spots.unseen = xstrdup("this Python allocates from its bundled mimalloc, and those calls cannot be seen");
        return spots;
    }
    bool is_idle = python ? !contents.has[ALLOCATOR_MALLOC] : !uses_mimalloc(program, &contents);
    /* Python chooses its allocator once, at the start. Another program may yet turn to it. */
    if (contents.has[ALLOCATOR_MIMALLOC] && is_idle && !python)
        spots.idle = xstrdup("the executable holds mimalloc but has not used it so far; calls to it would not be seen");
    contents.has[ALLOCATOR_MIMALLOC] &= !is_idle;
    for (size_t i = 0; i < ALLOCATOR_COUNT && !spots.unseen; i++)
        if (contents.has[i])
            spots.unseen = xasprintf(
                "the executable has %s%s linked in statically, and its calls to that allocator cannot be seen",
                i == ALLOCATOR_MALLOC ? "its own " : "", allocator_kinds[i].name);
    if (!spots.unseen && has_unlisted_namespace(program))
        spots.unseen = xstrdup("the process has used dlmopen, and before glibc 2.35 what that loads cannot be seen");
    return spots;
}

struct blind_spots blind_spots_find(const struct process *process)
{
    struct program program;
    struct error ignored;
    struct blind_spots spots = program_init(&program, process, &ignored) ? examine(&program) : (struct blind_spots){0};
    program_deinit(&program);
    return spots;
}

void blind_spots_deinit(struct blind_spots *spots)
{
    free(spots->unseen);
    free(spots->idle);
}
