#include "attach/cli/print.h"

#include "attach/base/text.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void print_message(const char *format, ...)
{
    char line[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    char *printable = text_printable(line);
    fprintf(stderr, "heapattach: %s\n", printable);
    free(printable);
}

int print_error(const struct error *error)
{
    print_message("%s", error->message);
    if (error->remedy[0])
        print_message("%s", error->remedy);
    return STATUS_FAILED;
}

bool print_wants_color(const struct arguments *arguments, FILE *stream)
{
    if (strcmp(arguments->color, "auto") != 0)
        return strcmp(arguments->color, "always") == 0;
    const char *no_color = getenv("NO_COLOR"), *terminal = getenv("TERM");
    return !(no_color && *no_color) && terminal && strcmp(terminal, "dumb") != 0 && isatty(fileno(stream));
}
