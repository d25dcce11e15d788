/*
 * What a preloaded library finds in the environment, and what it leaves there for the programs that this one runs.
 * Those inherit its seccomp filters but cannot read them, so the environment says which are known to be harmless.
 */
#pragma once

#include <stdbool.h>

/* These take the array, because getenv() does not work yet in a constructor that runs before libc's. */

/* The path of the offer page that `heapattach run` gave, or NULL if there is none or it is not safe to go there. */
const char *environment_take_offer_path(char **environment);

/* What the library is to write to when it is alone, or NULL. */
const char *environment_take_output(char **environment);

bool environment_has(char **environment, const char *name);

/* Whether a program that this one runs would record too, and whether it would do so alone. */
bool environment_passes_library_on(void);
bool environment_passes_output_on(void);

/* For a filter that is about to be installed. Neither makes a system call. */
void environment_trust_another_filter(void);
void environment_distrust_filters(void);
