/* Finds what a mistyped command or option was meant to be. */
#pragma once

#include "attach/base/error.h"

/* Sets the remedy "did you mean ...?" if anything is close, best an option of these commands. Returns false. */
bool suggest_spelling(const char *typed, unsigned command_ids, struct error *error);
