/* All that has to be known about a C library to read a process. glibc/ implements it. */
#pragma once

#include "attach/process/program.h"

enum libc_part { PART_NONE, PART_LOADER, PART_MAIN, PART_THREADS, PART_OTHER };

enum libc_part libc_identify(const struct mapped_object *object);
bool libc_is_musl(const struct mapped_object *object);

/* The address of the first struct link_map of the main namespace, or 0. */
uint64_t libc_find_first_entry(const struct mapped_object *loader);

/* The part of the C library's code from which its allocator calls its own functions. */
void libc_find_allocator_code(const struct mapped_object *libc, uint64_t *start, uint64_t *end);

/* Whether its malloc may end in a jump to a function that the program has chosen. */
bool libc_malloc_may_forward(const struct program *program);

/* Fails for a release that is too old. */
bool libc_check_release(const struct program *program, struct error *error);

/* The free memory of the C library's allocator. The process must outlive it. */
struct free_lists *free_lists_create(const struct process *process);
void free_lists_destroy(struct free_lists *lists);

/*
 * Measures what is resident or swapped of it. Fails if the heap changes meanwhile, or is another allocator's.
 * `is_quiet` is asked now and then, and ends the attempt by returning false.
 */
bool free_lists_measure(struct free_lists *lists, bool (*is_quiet)(void *context), void *context, uint64_t *bytes);
