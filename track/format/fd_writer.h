/* The buffered writer that every trace line goes through. It needs no allocator and no stdio. */
#pragma once

#include "track/base/system.h"

#include <string.h>

enum { FD_WRITER_CAPACITY = 128 << 10, MAX_SHORT_LINE = 256 };

struct fd_writer {
    char *cursor;
    /* Takes the buffered bytes, usually to fd_write_all(). Returns 0 or an errno. */
    int (*deliver)(void *context, const char *bytes, size_t size);
    void *context;
    int error; /* The first that occurred. After it, text is discarded. */
    char buffer[FD_WRITER_CAPACITY];
};

/* Copes with short writes, interruptions and a non-blocking descriptor. Returns 0 or an errno. */
int fd_write_all(int fd, const char *bytes, size_t size);

void fd_writer_init(struct fd_writer *writer, int (*deliver)(void *, const char *, size_t), void *context);
void fd_writer_flush(struct fd_writer *writer);

/*
 * Writes a line. In the format, %x is a uint64_t in hex, %s a string of our own, %t a TEXT, %S a STR, and %b hex bytes
 * given as a pointer and a size_t. Text that would make the line too long for the format is cut.
 */
void fd_writer_line(struct fd_writer *writer, const char *format, ...);

/* For hot paths: room for `size` bytes, which the caller fills before it sets `cursor` to their end. */
ALWAYS_INLINE char *fd_writer_reserve(struct fd_writer *writer, size_t size)
{
    if (UNLIKELY((size_t)(writer->buffer + sizeof writer->buffer - writer->cursor) < size))
        fd_writer_flush(writer);
    return writer->cursor;
}

/* Eight hex digits at once, the first in the lowest byte. */
ALWAYS_INLINE uint64_t hex_digits(uint32_t value)
{
    uint64_t nibbles = value;
    nibbles = (nibbles | nibbles << 16) & 0x0000ffff0000ffff;
    nibbles = (nibbles | nibbles << 8) & 0x00ff00ff00ff00ff;
    nibbles = (nibbles | nibbles << 4) & 0x0f0f0f0f0f0f0f0f;
    uint64_t is_letter = (nibbles + 0x0606060606060606) >> 4 & 0x0101010101010101;
    return __builtin_bswap64(nibbles + 0x3030303030303030 + is_letter * ('a' - '9' - 1));
}

/* Appends a number, and may scribble on up to 7 bytes after it. */
ALWAYS_INLINE char *put_hex(char *out, uint64_t value)
{
    uint32_t first = value >> 32 ? (uint32_t)(value >> 32) : (uint32_t)value;
    unsigned zeros = (unsigned)__builtin_clz(first | 1) / 4;
    uint64_t digits = hex_digits(first) >> 8 * zeros;
    memcpy(out, &digits, 8);
    out += 8 - zeros;
    if (value >> 32) {
        digits = hex_digits((uint32_t)value);
        memcpy(out, &digits, 8);
        out += 8;
    }
    return out;
}

ALWAYS_INLINE char *put_field(char *out, uint64_t value)
{
    *out = ' ';
    return put_hex(out + 1, value);
}
