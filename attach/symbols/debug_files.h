/* Finds the files that describe one build. What these return is the right build's, or is NULL. */
#pragma once

#include "attach/symbols/elf_file.h"
#include "attach/symbols/rooted_path.h"

struct file_search {
    int root_fd;      /* As for rooted_path_open(). */
    const char *path; /* The module's. */
    char *const *debug_dirs;
    size_t debug_dir_count;
};

/* The module itself. Any file at its path will do when the build id is unknown. */
struct elf_file *debug_files_find_image(const struct file_search *search, const struct build_id *id);

/* The module's separate debug file, by build id or by the debug link of `image`, which may be NULL. */
struct elf_file *debug_files_find_separate(const struct file_search *search, const struct build_id *id,
                                           const struct elf_file *image);

/* The file into which dwz moved what `debug_file` shares with others. */
struct elf_file *debug_files_find_shared(const struct file_search *search, const struct elf_file *debug_file);

/* Reads the reference to that file. Returns its path, or NULL when there is none. */
const char *debug_files_read_shared_link(const struct elf_file *debug_file, struct build_id *id);

/* The module's .dwp file. Its units have ids of their own, which the caller checks. */
struct elf_file *debug_files_find_package(const struct file_search *search);

/* Offers each file that may be the .dwo file `name`, of a unit compiled in `directory`, until `accept` returns true.
 * The file is closed after the call. */
bool debug_files_try_split(const struct file_search *search, const char *directory, const char *name,
                           bool (*accept)(void *context, struct elf_file *file), void *context);

/* Asks the servers in DEBUGINFOD_URLS, if there are any. This can take long. */
struct elf_file *debug_files_download(const struct build_id *id);
