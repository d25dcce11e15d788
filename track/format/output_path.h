/* The name of a trace file. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Replaces each %p by the pid. Fails if the result does not fit. */
static inline bool output_path_expand(char *path, size_t size, const char *pattern, uint32_t pid)
{
    enum { MAX_DIGITS = 10 };
    for (const char *end = path + size - MAX_DIGITS; *pattern; pattern++) {
        if (path >= end)
            return false;
        if (pattern[0] != '%' || pattern[1] != 'p') {
            *path++ = *pattern;
            continue;
        }
        for (uint32_t unit = 1000000000; unit; unit /= 10)
            if (pid >= unit || unit == 1)
                *path++ = (char)('0' + pid / unit % 10);
        pattern++;
    }
    *path = '\0';
    return true;
}
