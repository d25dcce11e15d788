/* A module's function symbols, by address. */
#pragma once

#include "attach/symbols/elf_file.h"
#include "attach/symbols/range_index.h"

struct symbol_table {
    Elf_Data *symbols;
    const Elf_Data *strings;
    range_index ranges;
};

/* Takes the fullest table that either file has. Both may be NULL, and must outlive the table. */
void symbol_table_read(struct symbol_table *table, const struct elf_file *image, const struct elf_file *debug_file);
void symbol_table_index(struct symbol_table *table); /* For symbol_table_find(). */
void symbol_table_deinit(struct symbol_table *table);

/* The best-known of the symbols whose extent holds the address, still mangled; or NULL. */
const char *symbol_table_find(const struct symbol_table *table, uint64_t address);
