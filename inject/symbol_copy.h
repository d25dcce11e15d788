/*
 * Older linkers, and gold, put the symbol table in the segment that holds the code. That is never made writable, since
 * sandboxes forbid it. The loader is given a copy of the table instead. All of this needs the load lock.
 */
#pragma once

#include "inject/objects.h"

/* The entry that the loader reads for one of the object's symbols. */
Elf64_Sym *symbol_copy_find(const struct linked_object *object, Elf64_Sym *symbol);

/* Makes the loader read a copy, if the object needs one and it can be had. */
void symbol_copy_install(const struct linked_object *object);
void symbol_copy_remove(const struct linked_object *object);
