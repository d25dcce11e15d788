/* Finds the files that describe one build. What these return has been checked by build id or checksum, or is NULL. */
#pragma once

#include "attach/symbols/elf_file.h"

struct search {
    int root_fd;      /* As in struct symbol_source. */
    const char *path; /* The module's. */
    char *const *debug_dirs;
    size_t debug_dir_count;
};

/* The module itself. Any file at its path will do when the build id is unknown. */
struct elf_file *search_image(const struct search *search, const struct build_id *id);

/* The module's separate debug file, by build id or by the debug link of `image`, which may be NULL. */
struct elf_file *search_debug_file(const struct search *search, const struct build_id *id,
                                   const struct elf_file *image);

/* The file into which dwz moved what `debug_file` shares with others. */
struct elf_file *search_shared_file(const struct search *search, const struct elf_file *debug_file);

/* Reads the reference to that file. Returns its path, or NULL when there is none. */
const char *search_shared_link(const struct elf_file *debug_file, struct build_id *id);

/* Asks the servers in DEBUGINFOD_URLS, if there are any. This can take long. */
struct elf_file *search_debuginfod(const struct build_id *id);
