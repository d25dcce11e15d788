#include "attach/symbols/debug_info.h"

#include "attach/base/mapping_guard.h"
#include "attach/symbols/debug_sections.h"
#include "attach/symbols/line_program.h"
#include "attach/symbols/scopes.h"
#include "attach/symbols/split_units.h"

#include <dwarf.h>
#include <stdlib.h>
#include <string.h>

/* Bounds every chain of references, which a malformed file can close into a loop. */
enum { MAX_HOPS = 16 };

/* A unit that has code. */
struct code_unit {
    Dwarf_Die entry;
    const char *directory;
    struct scopes *scopes; /* NULL until it is first needed. */
};

struct debug_info {
    struct debug_sections own, shared;
    Dwarf *dwarf, *shared_dwarf;
    struct split_units split_units;
    bool is_usable;
    const char *loss;
    struct readable_names *names;
    ARRAY(struct code_unit) code_units;
    range_index code;
    struct index unit_index;
    ARRAY(struct scopes *) unit_scopes; /* By unit_index. */
};

static const char *string_attribute(Dwarf_Die *entry, unsigned name)
{
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr_integrate(entry, name, &attribute));
}

#define OVERWRITTEN "its debug information was overwritten"
#define OVER_BUDGET "its debug information does not fit in memory; --max-memory allows more"

static const char *open_dwarf(const struct debug_source *source, struct elf_file *file, struct debug_sections *sections,
                              Dwarf **dwarf)
{
    enum debug_status status = debug_sections_init(sections, file, DEBUG_WHOLE, source->budget);
    if (elf_file_changed(file))
        return OVERWRITTEN;
    if (status == DEBUG_OVER_BUDGET)
        return OVER_BUDGET;
    *dwarf = status == DEBUG_READ ? debug_sections_open(sections, &sections->contents) : NULL;
    return *dwarf ? NULL : "its debug information is damaged";
}

/* .debug_aranges would be quicker to read, but clang leaves its units out of it. */
static void index_units(struct debug_info *info)
{
    Dwarf_Die entry;
    for (Dwarf_CU *unit = NULL; dwarf_get_units(info->dwarf, unit, &unit, NULL, NULL, &entry, NULL) == 0;)
        if (entry.addr && scopes_add_code(&info->code, &entry, NULL, (uint32_t)info->code_units.count))
            ARRAY_PUSH(&info->code_units, (struct code_unit){.entry = entry});
    range_index_sort(&info->code);
}

static void give_up(struct debug_info *info)
{
    info->is_usable = false;
    info->loss = OVERWRITTEN;
}

struct debug_info *debug_info_create(const struct debug_source *source)
{
    struct debug_info *info = xcalloc(1, sizeof *info);
    info->names = source->names;
    info->split_units =
        (struct split_units){.search = source->search, .module = &info->own.contents, .budget = source->budget};
    mapping_guard_begin();
    info->loss = open_dwarf(source, source->file, &info->own, &info->dwarf);
    if (!info->loss && source->shared)
        info->loss = open_dwarf(source, source->shared, &info->shared, &info->shared_dwarf);
    info->is_usable = !info->loss;
    if (info->is_usable) {
        dwarf_setalt(info->dwarf, info->shared_dwarf);
        index_units(info);
    }
    if (!mapping_guard_end())
        give_up(info);
    return info;
}

const char *debug_info_loss(const struct debug_info *info)
{
    return info->loss;
}

void debug_info_destroy(struct debug_info *info)
{
    if (!info)
        return;
    for (size_t i = 0; i < info->unit_scopes.count; i++)
        scopes_destroy(info->unit_scopes.items[i]);
    free(info->unit_scopes.items);
    index_deinit(&info->unit_index);
    free(info->code_units.items);
    free(info->code.items);
    split_units_deinit(&info->split_units);
    debug_sections_close(info->dwarf);
    debug_sections_close(info->shared_dwarf);
    debug_sections_deinit(&info->own);
    debug_sections_deinit(&info->shared);
    free(info);
}

static struct scopes *scopes_of_unit(struct debug_info *info, Dwarf_Die *entry, const struct split_ranges *split)
{
    uint32_t number;
    Dwarf_Die root;
    if (index_add(&info->unit_index, (uintptr_t)entry->cu, &number))
        ARRAY_PUSH(&info->unit_scopes, scopes_create(dwarf_diecu(entry, &root, NULL, NULL), split));
    return info->unit_scopes.items[number];
}

static struct scopes *read_scopes(struct debug_info *info, struct code_unit *unit)
{
    if (split_unit_file_name(&unit->entry)) {
        struct split_unit *split = split_units_open(&info->split_units, &unit->entry, unit->directory);
        if (split)
            return scopes_of_unit(info, &split->entry, &split->ranges);
        info->loss = info->split_units.is_over_budget
                         ? OVER_BUDGET
                         : "a .dwo file with its inlined calls is missing, or is of another build";
    }
    return scopes_of_unit(info, &unit->entry, NULL);
}

static struct code_unit *code_unit_at(struct debug_info *info, uint64_t address)
{
    const struct range *range = range_index_find(&info->code, address);
    if (!range)
        return NULL;
    struct code_unit *unit = &info->code_units.items[range->value];
    if (!unit->scopes) {
        unit->directory = string_attribute(&unit->entry, DW_AT_comp_dir);
        unit->scopes = read_scopes(info, unit);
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
        return readable_names_function(info->names, name);
    Dwarf_Die declaration = declaration_of(*entry);
    name = readable_names_find(info->names, declaration.addr);
    if (name)
        return name;
    int tag = dwarf_tag(&declaration);
    name = dwarf_diename(&declaration);
    if (!name && depth == 0)
        return NULL;
    if (!name)
        name = tag == DW_TAG_namespace ? "(anonymous namespace)" : "{unnamed}";
    struct scope *outer = scopes_around_entry(scopes_of_unit(info, &declaration, NULL), &declaration);
    const char *prefix = outer && depth < MAX_HOPS ? qualified_name(info, &outer->entry, depth + 1) : NULL;
    return readable_names_keep(info->names, declaration.addr,
                               prefix ? xasprintf("%s::%s", prefix, name) : xstrdup(name));
}

/* A symbol knows the parameters of a private C++ function, and the public name of an internal one such as __strdup. */
static const char *function_name(struct debug_info *info, struct scope *scope, const char *symbol)
{
    if (symbol && !scope->is_inlined && !mangled_name(&scope->entry)) {
        const char *name = dwarf_diename(&scope->entry);
        if (!name || name[0] == '_' || name_is_mangled(symbol))
            return readable_names_function(info->names, symbol);
    }
    return qualified_name(info, &scope->entry, 0);
}

static const char *source_file(struct debug_info *info, struct code_unit *unit, size_t number)
{
    Dwarf_Files *files;
    if (dwarf_getsrcfiles(&unit->entry, &files, NULL) != 0)
        return NULL;
    return readable_names_source_path(info->names, unit->directory, dwarf_filesrc(files, number, NULL, NULL));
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
    Dwarf_Word offset;
    if (address <= unit->scopes->discarded_end && number_attribute(&unit->entry, DW_AT_stmt_list, &offset)) {
        struct line_row row;
        if (!line_program_find(cursor_from(info->own.contents.of[DEBUG_LINE], offset), address, &row))
            return (struct symbol_frame){0};
        return (struct symbol_frame){.file = source_file(info, unit, row.file), .line = (unsigned)row.line};
    }
    Dwarf_Line *row = dwarf_getsrc_die(&unit->entry, address);
    int line;
    if (dwarf_lineno(row, &line) != 0)
        return (struct symbol_frame){0};
    return (struct symbol_frame){
        .file = readable_names_source_path(info->names, unit->directory, dwarf_linesrc(row, NULL, NULL)),
        .line = (unsigned)line};
}

static size_t find_frames(struct debug_info *info, uint64_t address, const char *symbol, struct symbol_frame *frames,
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
        frame.function = readable_names_function(info->names, symbol);
    /* A frame with a line but no function has no place in a trace. */
    if (frame.function)
        frames[count++] = frame;
    return count;
}

static bool mapped_files_changed(const struct debug_info *info)
{
    return elf_file_changed(info->own.mapped_file) || elf_file_changed(info->shared.mapped_file) ||
           elf_file_changed(info->split_units.package.mapped_file);
}

size_t debug_info_lookup(struct debug_info *info, uint64_t address, const char *symbol, struct symbol_frame *frames,
                         size_t max_frames)
{
    if (info->is_usable && mapped_files_changed(info))
        give_up(info);
    if (!info->is_usable)
        return 0;
    mapping_guard_begin();
    size_t count = find_frames(info, address, symbol, frames, max_frames);
    if (mapping_guard_end() && !mapped_files_changed(info))
        return count;
    give_up(info);
    return 0;
}
