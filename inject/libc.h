/* All that the library knows of the C library and its loader beyond the standards. glibc.c has it for glibc. */
#pragma once

#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>

/* A function that only the C library defines. */
#define LIBC_SIGNATURE "gnu_get_libc_version"

/* Before glibc 2.34, dlsym and threads were in libraries of their own, which this function of libc's can load. */
#define LIBC_DLSYM_LIBRARY "libdl.so.2"
#define LIBC_THREADS_LIBRARY "libpthread.so.0"
#define LIBC_PRIVATE_DLOPEN "__libc_dlopen_mode"

/* Since glibc 2.32 the loader calls these through pointers in its read-only data, which no relocation names. */
#define LIBC_LOADER_ALLOCATOR "malloc", "calloc", "realloc", "free"

/* When it is set, the loader counts calls through the PLT, and leaves their slots unbound. */
#define LIBC_PROFILE_VARIABLE "LD_PROFILE"

/* The mask of the two signals with which it cancels threads and changes their ids. No thread may block them. */
#define LIBC_PRIVATE_SIGNALS (UINT64_C(3) << 31)

/* The program, with which the loader's first list of objects begins. */
const struct link_map *libc_program(void);
bool libc_is_loader(const struct link_map *map);

/* The list of the namespace after `previous`, or with NULL the first. NULL after the last. */
const struct r_debug *libc_next_namespace(const struct r_debug *previous);

/* Whether this library was loaded before the program started, and not by dlopen. */
bool libc_loaded_us_at_start(void);

/* The pointer through which the loader finds an object's entry for a tag of the dynamic section. */
const Elf64_Dyn *_Atomic *libc_dynamic_entry_pointer(const struct link_map *map, unsigned tag);

/* An address above all frames of the process's first thread, and of the calling one if that is another. */
uintptr_t libc_first_stack_top(void);
uintptr_t libc_thread_stack_top(void);

/* These two take the C library's own dlsym. Like that, they clear a pending dlerror. */

/* The count of threads, whose last one calls exit(). NULL where it cannot be reached. */
_Atomic unsigned *libc_thread_count(__typeof__(dlsym) *find_symbol);

/*
 * Runs the function under the loader's load lock, the one that dlopen and dlclose take, and says whether it could. The
 * lock that dl_iterate_phdr takes would not do: a child that another thread forks meanwhile inherits it locked.
 */
bool libc_run_under_load_lock(__typeof__(dlsym) *find_symbol, void (*function)(void));
