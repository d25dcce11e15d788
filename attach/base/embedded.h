/* Files that the build puts inside the command with heapattach_embed(). */
#pragma once

#include <stddef.h>

/* Declares NAME, the file's bytes with a NUL after them, and NAME_size, which leaves that NUL out. */
#define EMBEDDED_FILE(name)    \
    extern const char(name)[]; \
    extern const size_t name##_size
