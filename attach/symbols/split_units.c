#include "attach/symbols/split_units.h"

#include <dwarf.h>
#include <stdlib.h>

void split_units_deinit(struct split_units *units)
{
    for (size_t i = 0; i < units->opened.count; i++) {
        debug_sections_close(units->opened.items[i]->dwarf);
        debug_sections_deinit(&units->opened.items[i]->sections);
        free(units->opened.items[i]);
    }
    free(units->opened.items);
    debug_sections_deinit(&units->package);
    elf_file_destroy(units->package_file);
}

const char *split_unit_file_name(Dwarf_Die *skeleton)
{
    Dwarf_Attribute name;
    bool is_split = dwarf_attr(skeleton, DW_AT_dwo_name, &name) || dwarf_attr(skeleton, DW_AT_GNU_dwo_name, &name);
    return is_split ? dwarf_formstring(&name) : NULL;
}

/* Passing libdw a place for the "sub DIE" of a skeleton, here or in dwarf_get_units(), makes it open files. */
static uint64_t unit_id(Dwarf_CU *unit)
{
    uint64_t id = 0;
    dwarf_cu_info(unit, NULL, NULL, NULL, NULL, &id, NULL, NULL);
    return id;
}

static bool open_parts(struct split_unit *split, struct debug_sections *sections, const struct debug_contents *parts,
                       uint64_t id)
{
    split->dwarf = debug_sections_open(sections, parts);
    split->ranges.own_lists = parts->of[DEBUG_RNGLISTS];
    uint8_t type;
    for (Dwarf_CU *unit = NULL; dwarf_get_units(split->dwarf, unit, &unit, NULL, &type, &split->entry, NULL) == 0;)
        if (type == DW_UT_split_compile && split->entry.addr && unit_id(unit) == id)
            return true;
    debug_sections_close(split->dwarf);
    return false;
}

/* The columns of a package's index that matter here. They have the same numbers in GNU's version 2 and in DWARF 5,
 * but for the last, which is about macros in version 2 and then never read. */
static enum debug_section section_of_column(uint64_t column)
{
    enum { INFO = 1, ABBREV = 3, STR_OFFSETS = 6, RNGLISTS = 8 };
    return column == INFO          ? DEBUG_INFO
           : column == ABBREV      ? DEBUG_ABBREV
           : column == STR_OFFSETS ? DEBUG_STR_OFFSETS
           : column == RNGLISTS    ? DEBUG_RNGLISTS
                                   : DEBUG_SECTION_COUNT;
}

/* The index has a table of unit ids, their row numbers, the columns' sections, then rows of offsets and of sizes. */
static bool find_in_package(const struct debug_contents *package, uint64_t id, struct debug_contents *parts)
{
    enum { WORD = 4, MAX_COLUMNS = 16 };
    struct cursor index = package->of[DEBUG_CU_INDEX];
    cursor_take(&index, WORD);
    uint64_t column_count = cursor_unsigned(&index, WORD), row_count = cursor_unsigned(&index, WORD),
             slot_count = cursor_unsigned(&index, WORD), row = 0;
    struct cursor ids = cursor_take(&index, slot_count * sizeof id), rows = cursor_take(&index, slot_count * WORD);
    while (!row && cursor_has_more(&ids)) {
        uint64_t slot_row = cursor_unsigned(&rows, WORD);
        row = cursor_unsigned(&ids, sizeof id) == id ? slot_row : 0;
    }
    if (!row || row > row_count || column_count > MAX_COLUMNS)
        return false;
    uint64_t row_size = column_count * WORD;
    struct cursor columns = cursor_take(&index, row_size);
    struct cursor offsets = cursor_from(index, (row - 1) * row_size);
    struct cursor sizes = cursor_from(offsets, row_count * row_size);
    *parts = (struct debug_contents){.of[DEBUG_STR] = package->of[DEBUG_STR]};
    while (cursor_has_more(&columns)) {
        enum debug_section section = section_of_column(cursor_unsigned(&columns, WORD));
        uint64_t offset = cursor_unsigned(&offsets, WORD), size = cursor_unsigned(&sizes, WORD);
        if (section == DEBUG_SECTION_COUNT)
            continue;
        struct cursor rest = cursor_from(package->of[section], offset);
        parts->of[section] = cursor_take(&rest, size);
    }
    return true;
}

static bool read_sections(struct split_units *units, struct debug_sections *sections, struct elf_file *file,
                          enum debug_layout layout)
{
    enum debug_status status = debug_sections_init(sections, file, layout, units->budget);
    units->is_over_budget |= status == DEBUG_OVER_BUDGET;
    return status == DEBUG_READ;
}

static bool open_from_package(struct split_units *units, struct split_unit *split, uint64_t id)
{
    if (!units->has_looked_for_package) {
        units->has_looked_for_package = true;
        units->package_file = debug_files_find_package(units->search);
        if (units->package_file && !read_sections(units, &units->package, units->package_file, DEBUG_PACKAGE))
            debug_sections_deinit(&units->package);
    }
    struct debug_contents parts;
    return find_in_package(&units->package.contents, id, &parts) && open_parts(split, &units->package, &parts, id);
}

struct wanted_unit {
    struct split_units *units;
    struct split_unit *split;
    uint64_t id;
};

static bool open_from_file(void *context, struct elf_file *file)
{
    const struct wanted_unit *wanted = context;
    struct debug_sections *sections = &wanted->split->sections;
    if (read_sections(wanted->units, sections, file, DEBUG_SPLIT) &&
        open_parts(wanted->split, sections, &sections->contents, wanted->id))
        return true;
    debug_sections_deinit(sections);
    return false;
}

struct split_unit *split_units_open(struct split_units *units, Dwarf_Die *skeleton, const char *directory)
{
    struct wanted_unit wanted = {units, xcalloc(1, sizeof *wanted.split), unit_id(skeleton->cu)};
    if (!open_from_package(units, wanted.split, wanted.id) &&
        !debug_files_try_split(units->search, directory, split_unit_file_name(skeleton), open_from_file, &wanted)) {
        free(wanted.split);
        return NULL;
    }
    split_ranges_link(&wanted.split->ranges, skeleton, units->module);
    ARRAY_PUSH(&units->opened, wanted.split);
    return wanted.split;
}
