#include "attach/entries/module_symbols.h"

#include "attach/base/mapping_guard.h"
#include "attach/symbols/debug_files.h"

#include <ctype.h>
#include <stdlib.h>
#include <unistd.h>

enum { LARGEST_SECTION = 1 << 30 };

void module_symbols_init(struct module_symbols *symbols, const struct program *program,
                         const struct program_module *module, const char *const *debug_dirs, size_t debug_dir_count)
{
    elf_version(EV_CURRENT);
    /* Once the process has gone, its owner may truncate the file. */
    mapping_guard_begin();
    struct elf_file *image =
        elf_file_create_mapped(maps_open_file(&program->maps, program->process, module->object.start));
    *symbols = (struct module_symbols){module, image, .is_stripped = !image || !elf_file_section(image, ".symtab")};
    /* All that is hooked in libc is exported. */
    int root = image && symbols->is_stripped && module->role != ROLE_LIBC ? process_open_root(program->process) : -1;
    if (root >= 0) {
        struct file_search search = {root, module->path, (char *const *)debug_dirs, debug_dir_count};
        symbols->debug_file = debug_files_find_separate(&search, &image->build_id, image);
        symbols->is_stripped = !symbols->debug_file;
        close(root);
    }
    symbol_table_read(&symbols->table, image, symbols->debug_file);
}

void module_symbols_deinit(struct module_symbols *symbols)
{
    symbol_table_deinit(&symbols->table);
    elf_file_destroy(symbols->debug_file);
    elf_file_destroy(symbols->image);
    mapping_guard_end();
}

bool module_symbols_next(const struct module_symbols *symbols, int *next, struct function_symbol *symbol)
{
    const struct mapped_object *object = &symbols->module->object;
    for (GElf_Sym entry; gelf_getsym(symbols->table.symbols, (*next)++, &entry);) {
        uint64_t address = object->bias + entry.st_value;
        bool is_defined = entry.st_shndx != SHN_UNDEF;
        if (GELF_ST_TYPE(entry.st_info) != STT_FUNC || entry.st_name >= symbols->table.strings->d_size ||
            (is_defined && !object_contains(object, address)))
            continue;
        *symbol = (struct function_symbol){(const char *)symbols->table.strings->d_buf + entry.st_name, address,
                                           entry.st_size, is_defined, GELF_ST_BIND(entry.st_info) == STB_LOCAL};
        return true;
    }
    return false;
}

enum symbol_part symbol_part_of(const char *name, size_t *length)
{
    *length = strcspn(name, ".@");
    const char *suffix = name + *length;
    if (*suffix != '.')
        return SYMBOL_WHOLE;
    if (strstr(suffix, ".cold") || strstr(suffix, ".__part"))
        return SYMBOL_COLD_PART;
    if (strstr(suffix, ".constprop") || strstr(suffix, ".isra") || strstr(suffix, ".specialized"))
        return SYMBOL_COPY;
    return strstr(suffix, ".part") ? SYMBOL_REST : SYMBOL_WHOLE;
}

const char *symbol_identifier(const char *name, size_t *length)
{
    const char *digits = name[0] == '_' && name[1] == 'Z' ? name + 2 + (name[2] == 'L') : NULL;
    if (!digits) {
        *length = strcspn(name, ".@");
        return name;
    }
    char *identifier = (char *)digits;
    size_t claimed = isdigit((unsigned char)*digits) ? strtoul(digits, &identifier, 10) : 0;
    *length = strnlen(identifier, claimed);
    return identifier;
}

bool module_symbols_has_constant(const struct module_symbols *symbols, const char *text)
{
    GElf_Shdr header;
    Elf_Scn *section = symbols->image ? elf_file_section(symbols->image, ".rodata") : NULL;
    const Elf_Data *data =
        gelf_getshdr(section, &header) && header.sh_size <= LARGEST_SECTION ? elf_rawdata(section, NULL) : NULL;
    return data && data->d_buf && memmem(data->d_buf, data->d_size, text, strlen(text));
}
