#include "attach/base/memory.h"

#include <err.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void out_of_memory(void)
{
    errx(3, "out of memory");
}

void *xcalloc(size_t count, size_t size)
{
    return xchecked(calloc(count ? count : 1, size));
}

void *xreallocarray(void *items, size_t count, size_t size)
{
    return xchecked(reallocarray(items, count ? count : 1, size));
}

char *xstrdup(const char *text)
{
    return xchecked(strdup(text));
}

char *xasprintf(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return xchecked(length < 0 ? NULL : text);
}

void *array_grow(void *items, size_t *capacity, size_t size)
{
    *capacity = *capacity ? *capacity * 2 : 16;
    return xreallocarray(items, *capacity, size);
}
