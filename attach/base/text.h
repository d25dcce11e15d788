/* Text from a target, a trace or a user, made safe to show. The result does not depend on the locale. */
#pragma once

#include <stdio.h>

/* Keeps valid, printable UTF-8. Control characters, direction overrides and invalid bytes become \xNN. */
void text_print(FILE *stream, const char *text);

/* The same as a new string, which the caller frees. */
char *text_printable(const char *text);

/* Like text_printable, but escapes only invalid bytes: for formats such as JSON that quote the rest themselves. */
char *text_valid_utf8(const char *text);

/* Adds a clause to a note, which may be NULL. Once that is too long for more, it ends by saying so. */
void note_append(char **note, const char *clause);
