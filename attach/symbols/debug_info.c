#include "attach/symbols/debug_info.h"

#include "attach/symbols/debug_sections.h"
#include "attach/symbols/line_program.h"
#include "attach/symbols/scopes.h"

#include <dwarf.h>
#include <stdlib.h>
#include <string.h>
#include <uthash.h>

/* Bounds every chain of references, which a malformed file can close into a loop. */
enum { MAX_HOPS = 16 };

struct indexed_unit {
    Dwarf_CU *unit;
    struct scopes *scopes;
    UT_hash_handle hh;
};

/* A unit that has code. */
struct code_unit {
    Dwarf_Die entry;
    const char *directory;
    struct scopes *scopes; /* NULL until it is first needed. */
};

struct debug_info {
    struct debug_sections own, shared;
    const Elf_Data *line_programs;
    struct names *names;
    ARRAY(struct code_unit) code_units;
    range_index code;
    struct indexed_unit *indexed;
};

static const char *string_attribute(Dwarf_Die *entry, unsigned name)
{
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr_integrate(entry, name, &attribute));
}

static bool number_attribute(Dwarf_Die *entry, unsigned name, Dwarf_Word *value)
{
    Dwarf_Attribute attribute;
    return dwarf_formudata(dwarf_attr(entry, name, &attribute), value) == 0;
}

struct debug_info *debug_info_create(struct elf_file *file, struct elf_file *shared, struct names *names)
{
    struct debug_info *info = xcalloc(1, sizeof *info);
    info->names = names;
    debug_sections_init(&info->own, file);
    if (shared)
        debug_sections_init(&info->shared, shared);
    if (!info->own.dwarf || (shared && !info->shared.dwarf)) {
        debug_info_destroy(info);
        return NULL;
    }
    if (shared)
        dwarf_setalt(info->own.dwarf, info->shared.dwarf);
    info->line_programs = elf_getdata(elf_file_section(file, ".debug_line"), NULL);
    /* .debug_aranges would be quicker to read, but clang leaves its units out of it. */
    Dwarf_Die entry;
    for (Dwarf_CU *unit = NULL; dwarf_get_units(info->own.dwarf, unit, &unit, NULL, NULL, &entry, NULL) == 0;)
        if (entry.addr && scopes_add_code(&info->code, &entry, (uint32_t)info->code_units.count))
            ARRAY_PUSH(&info->code_units, (struct code_unit){.entry = entry});
    range_index_sort(&info->code);
    return info;
}

void debug_info_destroy(struct debug_info *info)
{
    if (!info)
        return;
    struct indexed_unit *indexed = info->indexed;
    HASH_CLEAR(hh, info->indexed);
    while (indexed) {
        struct indexed_unit *next = indexed->hh.next;
        scopes_destroy(indexed->scopes);
        free(indexed);
        indexed = next;
    }
    free(info->code_units.items);
    free(info->code.items);
    debug_sections_deinit(&info->own);
    debug_sections_deinit(&info->shared);
    free(info);
}

static struct scopes *scopes_of_unit(struct debug_info *info, Dwarf_Die *entry)
{
    struct indexed_unit *indexed;
    HASH_FIND_PTR(info->indexed, &entry->cu, indexed);
    if (!indexed) {
        Dwarf_Die root;
        indexed = xcalloc(1, sizeof *indexed);
        indexed->unit = entry->cu;
        indexed->scopes = scopes_create(dwarf_diecu(entry, &root, NULL, NULL));
        HASH_ADD_PTR(info->indexed, unit, indexed);
    }
    return indexed->scopes;
}

/* With -gsplit-dwarf libdw opens the .dwo file that a unit names, and would wait for ever on a FIFO. */
static bool has_split_file(struct code_unit *unit)
{
    const char *name = string_attribute(&unit->entry, DW_AT_dwo_name);
    if (!name)
        name = string_attribute(&unit->entry, DW_AT_GNU_dwo_name);
    if (!name)
        return false;
    char *path = name[0] == '/' || !unit->directory ? xstrdup(name) : xasprintf("%s/%s", unit->directory, name);
    struct stat status;
    bool is_regular = stat(path, &status) == 0 && S_ISREG(status.st_mode);
    free(path);
    return is_regular;
}

static struct code_unit *code_unit_at(struct debug_info *info, uint64_t address)
{
    const struct range *range = range_index_find(&info->code, address);
    if (!range)
        return NULL;
    struct code_unit *unit = &info->code_units.items[range->value];
    if (!unit->scopes) {
        Dwarf_Die split = {0};
        unit->directory = string_attribute(&unit->entry, DW_AT_comp_dir);
        if (has_split_file(unit))
            dwarf_cu_info(unit->entry.cu, NULL, NULL, NULL, &split, NULL, NULL, NULL);
        unit->scopes = scopes_of_unit(info, split.addr ? &split : &unit->entry);
    }
    return unit;
}

static const char *mangled_name(Dwarf_Die *entry)
{
    const char *name = string_attribute(entry, DW_AT_linkage_name);
    if (!name)
        name = string_attribute(entry, DW_AT_MIPS_linkage_name);
    return name && name_is_mangled(name) ? name : NULL;
}

/* Only a declaration stands inside its namespace or class. */
static Dwarf_Die declaration_of(Dwarf_Die entry)
{
    Dwarf_Attribute link;
    for (unsigned hop = 0; hop < MAX_HOPS; hop++) {
        Dwarf_Die origin;
        if (!(dwarf_attr(&entry, DW_AT_abstract_origin, &link) || dwarf_attr(&entry, DW_AT_specification, &link)) ||
            !dwarf_formref_die(&link, &origin))
            break;
        entry = origin;
    }
    return entry;
}

/* Compilers give no mangled name to what is private to a unit, so its name is built from the scopes around it. */
static const char *qualified_name(struct debug_info *info, Dwarf_Die *entry, unsigned depth)
{
    const char *name = mangled_name(entry);
    if (name)
        return names_function(info->names, name);
    Dwarf_Die declaration = declaration_of(*entry);
    name = names_find(info->names, declaration.addr);
    if (name)
        return name;
    int tag = dwarf_tag(&declaration);
    name = dwarf_diename(&declaration);
    if (!name && depth == 0)
        return NULL;
    if (!name)
        name = tag == DW_TAG_namespace ? "(anonymous namespace)" : "{unnamed}";
    struct scope *outer = scopes_around_entry(scopes_of_unit(info, &declaration), &declaration);
    const char *prefix = outer && depth < MAX_HOPS ? qualified_name(info, &outer->entry, depth + 1) : NULL;
    return names_keep(info->names, declaration.addr, prefix ? xasprintf("%s::%s", prefix, name) : xstrdup(name));
}

/* A symbol knows the parameters of a private C++ function, and the public name of an internal one such as __strdup. */
static const char *function_name(struct debug_info *info, struct scope *scope, const char *symbol)
{
    if (symbol && !scope->is_inlined && !mangled_name(&scope->entry)) {
        const char *name = dwarf_diename(&scope->entry);
        if (!name || name[0] == '_' || name_is_mangled(symbol))
            return names_function(info->names, symbol);
    }
    return qualified_name(info, &scope->entry, 0);
}

static const char *source_file(struct debug_info *info, struct code_unit *unit, size_t number)
{
    Dwarf_Files *files;
    if (dwarf_getsrcfiles(&unit->entry, &files, NULL) != 0)
        return NULL;
    return names_source_path(info->names, unit->directory, dwarf_filesrc(files, number, NULL, NULL));
}

static void describe(struct debug_info *info, struct code_unit *unit, struct scope *scope, const char *symbol)
{
    scope->is_described = true;
    scope->function = function_name(info, scope, symbol);
    Dwarf_Word number;
    if (number_attribute(&scope->entry, DW_AT_call_line, &number))
        scope->call_line = (unsigned)number;
    if (number_attribute(&scope->entry, DW_AT_call_file, &number))
        scope->call_file = source_file(info, unit, number);
}

static struct symbol_frame source_position(struct debug_info *info, struct code_unit *unit, uint64_t address)
{
    const Elf_Data *programs = info->line_programs;
    Dwarf_Word offset;
    if (address <= unit->scopes->discarded_end && programs && programs->d_buf &&
        number_attribute(&unit->entry, DW_AT_stmt_list, &offset) && offset < programs->d_size) {
        struct line_row row;
        if (!line_program_find((const uint8_t *)programs->d_buf + offset, programs->d_size - offset, address, &row))
            return (struct symbol_frame){0};
        return (struct symbol_frame){.file = source_file(info, unit, row.file), .line = (unsigned)row.line};
    }
    Dwarf_Line *row = dwarf_getsrc_die(&unit->entry, address);
    int line;
    if (dwarf_lineno(row, &line) != 0)
        return (struct symbol_frame){0};
    return (struct symbol_frame){.file =
                                     names_source_path(info->names, unit->directory, dwarf_linesrc(row, NULL, NULL)),
                                 .line = (unsigned)line};
}

size_t debug_info_lookup(struct debug_info *info, uint64_t address, const char *symbol, struct symbol_frame *frames,
                         size_t max_frames)
{
    struct code_unit *unit = code_unit_at(info, address);
    if (!unit)
        return 0;
    struct symbol_frame frame = source_position(info, unit, address);
    size_t count = 0;
    struct scope *scope = scopes_at_address(unit->scopes, address);
    for (; scope; scope = scopes_parent(unit->scopes, scope)) {
        if (!scope->is_described)
            describe(info, unit, scope, symbol);
        frame.function = scope->function;
        if (!scope->is_inlined)
            break;
        if (count + 1 < max_frames)
            frames[count++] = frame;
        frame = (struct symbol_frame){.file = scope->call_file, .line = scope->call_line};
    }
    if (!frame.function && symbol)
        frame.function = names_function(info->names, symbol);
    /* A frame with a line but no function has no place in a trace. */
    if (frame.function)
        frames[count++] = frame;
    return count;
}
