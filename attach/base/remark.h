/* Lines for people. A recorder may have no terminal, so it collects them in a stream for whichever command asks. */
#pragma once

#include "attach/base/error.h"

#include <stdarg.h>
#include <stdio.h>

/* Writes one line that starts with "heapattach: ". Whatever it quotes is made safe for a terminal. */
__attribute__((format(printf, 2, 3))) void remark(FILE *stream, const char *format, ...);
__attribute__((format(printf, 2, 0))) void remark_list(FILE *stream, const char *format, va_list arguments);

/* Writes the message and its remedy. */
void remark_error(FILE *stream, const struct error *error);
