/*
 * Writes a profile's + and - lines. Blocks of one kind are interchangeable, so it does not matter which of a kind's
 * frees in a tick gets which age. The lines are held back, and each kind's ages are written in falling order, which
 * compresses up to three times better than their true order.
 */
#pragma once

#include "attach/write/kinds.h"
#include "track/format/trace_format.h"

enum { MAX_HELD_LINES = 1 << 17 };

/* All zeroes is an empty set. */
struct event_lines {
    size_t count, aged_count;
    uint32_t age_bits; /* The ages of all held frees, ORed together. */
    struct held_line {
        uint32_t kind;
        uint32_t age : 29; /* Used only if there are flags: such a free keeps its true age. */
        uint32_t is_free : 1, flags : 2;
    } held[MAX_HELD_LINES];
    /* The frees whose ages are to be sorted, and as much room again for doing so. */
    struct aged_free {
        union {
            uint32_t kind;
            uint32_t next; /* Once they are sorted: the kind's next younger one, counting from 1. */
        };
        uint32_t age;
    } aged[2][MAX_HELD_LINES];
};

/* The caller writes the lines out before they number MAX_HELD_LINES, and before a tick ends or kinds are dropped. */
void event_lines_write(struct event_lines *lines, struct kinds *kinds, struct fd_writer *writer);

ALWAYS_INLINE void event_lines_add_allocation(struct event_lines *lines, uint32_t kind)
{
    lines->held[lines->count++] = (struct held_line){.kind = kind};
}

ALWAYS_INLINE void event_lines_add_free(struct event_lines *lines, uint32_t kind, uint32_t age, unsigned flags)
{
    lines->held[lines->count++] = (struct held_line){kind, age & 0x1fffffff, true, flags & 3};
    /* Always written and only sometimes counted, which saves a branch that is hard to predict. */
    lines->aged[0][lines->aged_count] = (struct aged_free){{kind}, age};
    lines->aged_count += (age != 0) & !flags;
    lines->age_bits |= age;
}
