/* Turns what a file holds into the names that people read, each only once. */
#pragma once

#include <stdbool.h>

/* Owns finished strings, keyed by the address of what each was made from. All zeroes is an empty one. */
struct names {
    struct name *table;
};

void names_deinit(struct names *names);

const char *names_find(const struct names *names, const void *origin);

/* Takes `text` and returns it. */
const char *names_keep(struct names *names, const void *origin, char *text);

bool name_is_mangled(const char *symbol);

/* Demangles C++ and Rust, and drops versions, hashes and the suffixes of a compiler's clones. */
const char *names_function(struct names *names, const char *symbol);

/* Resolves a source file against the folder it was compiled in. Either may be NULL. */
const char *names_source_path(struct names *names, const char *directory, const char *path);
