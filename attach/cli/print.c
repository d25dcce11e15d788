#include "attach/cli/print.h"

#include "attach/base/remark.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void print_message(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    remark_list(stderr, format, arguments);
    va_end(arguments);
}

int print_error(const struct error *error)
{
    remark_error(stderr, error);
    return STATUS_FAILED;
}

bool print_wants_color(const struct arguments *arguments, FILE *stream)
{
    if (strcmp(arguments->color, "auto") != 0)
        return strcmp(arguments->color, "always") == 0;
    const char *no_color = getenv("NO_COLOR"), *terminal = getenv("TERM");
    return !(no_color && *no_color) && terminal && strcmp(terminal, "dumb") != 0 && isatty(fileno(stream));
}
