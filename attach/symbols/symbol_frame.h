/* One function at an address, which has several where calls were inlined. */
#pragma once

/* The strings live as long as the symbol cache. */
struct symbol_frame {
    const char *function; /* Demangled, or NULL. */
    const char *file;     /* Absolute where the debug information allows, or NULL. */
    unsigned line;        /* Or 0. */
};

/* Enough frames for any one address in practice. */
enum { SYMBOL_MAX_FRAMES = 64 };
