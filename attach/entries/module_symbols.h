/* The functions that a loaded module defines, from its symbol table, its dynamic one or its debug file. */
#pragma once

#include "attach/process/program.h"
#include "attach/symbols/symbol_table.h"

struct module_symbols {
    const struct program_module *module;
    struct elf_file *image, *debug_file; /* Either may be NULL. */
    struct symbol_table table;
    bool is_stripped; /* Only its dynamic symbols are known. */
};

/* What a compiler's suffix says of a symbol. */
enum symbol_part {
    SYMBOL_WHOLE,
    SYMBOL_COLD_PART,
    SYMBOL_REST, /* What is left of a function whose start has been inlined into some of its callers. */
    SYMBOL_COPY, /* A copy for some of its callers, which may take other arguments. */
};

struct function_symbol {
    const char *name; /* With any suffix and version. */
    uint64_t address, size;
    bool is_defined, is_local;
};

/* A thread can have only one at a time. */
void module_symbols_init(struct module_symbols *symbols, const struct program *program,
                         const struct program_module *module, const char *const *debug_dirs, size_t debug_dir_count);
void module_symbols_deinit(struct module_symbols *symbols);

/* `*next` starts at 0. Functions that the module only calls are among them. */
bool module_symbols_next(const struct module_symbols *symbols, int *next, struct function_symbol *symbol);

/* Also gives the length of the name without its suffix and version. */
enum symbol_part symbol_part_of(const char *name, size_t *length);

/* The name in the source, also of C that was compiled as C++. It is empty for a member of a class or a namespace. */
const char *symbol_identifier(const char *name, size_t *length);

bool module_symbols_has_constant(const struct module_symbols *symbols, const char *text);
