#include "attach/base/error.h"

#include <bsd/string.h>
#include <stdarg.h>
#include <stdio.h>

bool error_set(struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error->remedy[0] = '\0';
    return false;
}

bool error_set_remedy(struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->remedy, sizeof error->remedy, format, arguments);
    va_end(arguments);
    return false;
}

bool error_add_context(struct error *error, const char *format, ...)
{
    char message[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    strlcat(message, ": ", sizeof message);
    strlcat(message, error->message, sizeof message);
    strlcpy(error->message, message, sizeof error->message);
    return false;
}
