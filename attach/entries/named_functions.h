/* The functions of a pool that the user names with --hook-alloc and --hook-free. */
#pragma once

#include "attach/entries/inventory.h"
#include "attach/entries/module_symbols.h"

/* Appends what FUNCTION[:N] says. */
bool named_function_parse(named_function_list *list, const char *text, bool frees, struct error *error);

/* Adds all that the module defines by those names, and sets `is_found` for each name that it has. */
void named_functions_add(struct inventory *inventory, const struct module_symbols *symbols,
                         const named_function_list *named, bool *is_found);
