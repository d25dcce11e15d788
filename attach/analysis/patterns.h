/* Patterns as LeakSanitizer has them: text found anywhere in a frame's function, file or module, where `*` is any
 * text and `^` and `$` are the start and the end. */
#pragma once

#include "attach/base/error.h"
#include "attach/trace/catalog.h"

/* All zeroes is an empty set. It serves one catalog. */
struct pattern_set {
    ARRAY(char *) globs;
    ARRAY(uint32_t) verdicts; /* By string: 0 if not tried yet, else the first pattern that matches, plus one. */
    frame_list frames;
};

void pattern_set_add(struct pattern_set *set, const char *pattern);
void pattern_set_deinit(struct pattern_set *set);

/* Finds the first pattern that matches the innermost frame that any does. */
bool pattern_set_match(struct pattern_set *set, const struct catalog *catalog, uint32_t stack, size_t *pattern);

typedef ARRAY(char *) pattern_list;

/* Appends the patterns of a suppression file's `leak:` lines, which the caller frees. */
bool suppressions_load(const char *path, pattern_list *patterns, struct error *error);
