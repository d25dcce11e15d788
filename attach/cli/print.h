/* Messages for people, on standard error. Whatever they quote is made safe for a terminal. */
#pragma once

#include "attach/cli/commands.h"

#include <stdio.h>

/* Prints one line that starts with "heapattach: ". */
__attribute__((format(printf, 1, 2))) void print_message(const char *format, ...);

/* Prints the message and its remedy. Returns STATUS_FAILED, so that `return print_error(&error)` ends a command. */
int print_error(const struct error *error);

/* Whether output to this stream takes colour, by --color, NO_COLOR, TERM and whether it is a terminal. */
bool print_wants_color(const struct arguments *arguments, FILE *stream);
