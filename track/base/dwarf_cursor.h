/* Bounds-checked reading of DWARF's encodings. After a read past the end, `failed` is set and all reads give 0. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct cursor {
    uintptr_t at, end;
    bool failed;
};

enum pointer_encoding {
    POINTER_NATIVE = 0x00,
    POINTER_ULEB = 0x01,
    POINTER_U16 = 0x02,
    POINTER_U32 = 0x03,
    POINTER_U64 = 0x04,
    POINTER_SLEB = 0x09,
    POINTER_S16 = 0x0a,
    POINTER_S32 = 0x0b,
    POINTER_S64 = 0x0c,
    POINTER_FORMAT_MASK = 0x0f,
    POINTER_FROM_HERE = 0x10,
    POINTER_FROM_HEADER = 0x30,
    POINTER_BASE_MASK = 0x70,
};

static inline struct cursor cursor_over(const void *bytes, size_t size)
{
    return (struct cursor){(uintptr_t)bytes, (uintptr_t)bytes + size, false};
}

static inline bool cursor_has_more(const struct cursor *cursor)
{
    return !cursor->failed && cursor->at < cursor->end;
}

/* Splits off the next `size` bytes. */
static inline struct cursor cursor_take(struct cursor *cursor, uint64_t size)
{
    cursor->failed |= size > cursor->end - cursor->at;
    if (cursor->failed)
        return (struct cursor){.failed = true};
    cursor->at += size;
    return (struct cursor){cursor->at - size, cursor->at, false};
}

/* What follows the next `offset` bytes. */
static inline struct cursor cursor_from(struct cursor cursor, uint64_t offset)
{
    cursor_take(&cursor, offset);
    return cursor;
}

static inline uint64_t cursor_unsigned(struct cursor *cursor, size_t size)
{
    uint64_t value = 0;
    struct cursor bytes = cursor_take(cursor, size);
    if (bytes.at)
        __builtin_memcpy(&value, (const void *)bytes.at, size);
    return value;
}

/* A signed value comes in two's complement. */
static inline uint64_t cursor_leb(struct cursor *cursor, bool is_signed)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint64_t byte = cursor_unsigned(cursor, 1);
        value |= (byte & 0x7f) << shift;
        if (!(byte & 0x80))
            return is_signed && (byte & 0x40) && shift < 57 ? value | UINT64_MAX << (shift + 7) : value;
    }
    cursor->failed = true;
    return 0;
}

static inline uint64_t cursor_uleb(struct cursor *cursor)
{
    return cursor_leb(cursor, false);
}

static inline uint64_t cursor_sleb(struct cursor *cursor)
{
    return cursor_leb(cursor, true);
}

static inline uint64_t cursor_pointer(struct cursor *cursor, uint64_t encoding)
{
    uint64_t base = (encoding & POINTER_BASE_MASK) == POINTER_FROM_HERE ? cursor->at : 0;
    switch (encoding & POINTER_FORMAT_MASK) {
    case POINTER_NATIVE:
    case POINTER_U64:
    case POINTER_S64:
        return base + cursor_unsigned(cursor, 8);
    case POINTER_U32:
        return base + cursor_unsigned(cursor, 4);
    case POINTER_S32:
        return base + (uint64_t)(int32_t)cursor_unsigned(cursor, 4);
    case POINTER_U16:
        return base + cursor_unsigned(cursor, 2);
    case POINTER_S16:
        return base + (uint64_t)(int16_t)cursor_unsigned(cursor, 2);
    case POINTER_ULEB:
        return base + cursor_uleb(cursor);
    case POINTER_SLEB:
        return base + cursor_sleb(cursor);
    default:
        cursor->failed = true;
        return 0;
    }
}
