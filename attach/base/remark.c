#include "attach/base/remark.h"

#include "attach/base/text.h"

#include <stdlib.h>

void remark_list(FILE *stream, const char *format, va_list arguments)
{
    char line[8192];
    vsnprintf(line, sizeof line, format, arguments);
    char *printable = text_printable(line);
    fprintf(stream, "heapattach: %s\n", printable);
    free(printable);
}

void remark(FILE *stream, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    remark_list(stream, format, arguments);
    va_end(arguments);
}

void remark_error(FILE *stream, const struct error *error)
{
    remark(stream, "%s", error->message);
    if (error->remedy[0])
        remark(stream, "%s", error->remedy);
}
