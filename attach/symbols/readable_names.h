/* Turns what a file holds into the names that people read, each only once. */
#pragma once

#include "attach/base/index.h"

/* Owns finished strings, keyed by the address of what each was made from. All zeroes is an empty one. */
struct readable_names {
    struct index origins;
    ARRAY(char *) texts;
};

void readable_names_deinit(struct readable_names *names);

const char *readable_names_find(const struct readable_names *names, const void *origin);

/* Takes `text`, and returns the one that is kept for the origin. */
const char *readable_names_keep(struct readable_names *names, const void *origin, char *text);

bool name_is_mangled(const char *symbol);

/* Demangles C++ and Rust, and drops versions, hashes and the suffixes of a compiler's clones. */
const char *readable_names_function(struct readable_names *names, const char *symbol);

/* Resolves a source file against the folder it was compiled in. Either may be NULL. */
const char *readable_names_source_path(struct readable_names *names, const char *directory, const char *path);
