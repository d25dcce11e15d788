/* Names for code addresses, from ELF symbols and DWARF.
 *
 * Every function may be called from any thread. Opening is cheap and never waits for a lookup: a file is parsed
 * by its first lookup, which can be slow. Lookups in one file take turns; different files are independent. */
#pragma once

#include "attach/symbols/rooted_path.h"
#include "attach/symbols/symbol_frame.h"

#include <stddef.h>
#include <stdint.h>

/* The files opened so far. One build is read once, however many processes map it. */
struct symbol_cache;
struct symbol_file;

/* Everything here is copied, and the descriptors are duplicated or taken as said. */
struct symbol_source {
    int fd;                  /* The module's image, which the cache takes; or -1 to look for `path` under the root. */
    int root_fd;             /* The target's root folder or a sysroot, which the caller keeps; OUR_ROOT or NO_ROOT. */
    const char *path;        /* As the target names it. */
    const uint8_t *build_id; /* What the target has mapped. Files of another build give no names. */
    size_t build_id_size;    /* 0 when it is unknown. */
};

/* `debug_dirs` are folders of our own file system to search for modules and their debug files. They are copied. */
struct symbol_cache *symbol_cache_create(const char *const *debug_dirs, size_t debug_dir_count);
void symbol_cache_destroy(struct symbol_cache *cache);

/* Bounds what debug information may be copied or unpacked to, in all. A module that does not fit keeps its function
 * names and loses its lines. There is no bound at first. */
void symbol_cache_limit_memory(struct symbol_cache *cache, uint64_t bytes);

/* Never fails: a file that is missing or malformed just has no names. The result belongs to the cache. */
struct symbol_file *symbol_file_open(struct symbol_cache *cache, const struct symbol_source *source);

/* Names the instruction at `address`, which is the address in the process minus the module's load bias; for a return
 * address, subtract 1 as well. Frames run from the innermost inlined function to the real one, which is kept when
 * there are more than `max_frames`. Returns their number, 0 when nothing is known. */
size_t symbol_file_lookup(struct symbol_file *file, uint64_t address, struct symbol_frame *frames, size_t max_frames);

/* Why the lookups so far may have found less than the module's build could give, or NULL. A module that was merely
 * stripped has lost nothing. The text is constant. */
const char *symbol_file_loss(struct symbol_file *file);

/* How a warning puts it, given the module's path and that text. */
#define SYMBOL_LOSS_FORMAT "names are missing in %s: %s"
