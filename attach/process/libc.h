/* All that program.c needs to know about C libraries. glibc/ implements it. */
#pragma once

#include "attach/process/program.h"

enum libc_part { PART_NONE, PART_LOADER, PART_MAIN, PART_THREADS, PART_OTHER };

enum libc_part libc_identify(const struct mapped_object *object);
bool libc_is_musl(const struct mapped_object *object);

/* The address of the first struct link_map of the main namespace, or 0. */
uint64_t libc_find_first_entry(const struct mapped_object *loader);

/* Fails for a release that is too old. */
bool libc_check_release(const struct program *program, struct error *error);
