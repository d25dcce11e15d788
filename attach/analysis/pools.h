/*
 * Finds the pools behind a result's leaks. A pool that is not hooked shows only when it takes more memory, under
 * whichever caller found it empty. A hooked one is on no stack.
 */
#pragma once

#include "attach/analysis/result.h"

typedef ARRAY(char *) pool_notes;

/* Appends a note for each of the few pools that hold most, which the caller frees. */
void pools_describe(const struct result *result, pool_notes *notes);
