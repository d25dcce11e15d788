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
    struct table age_counts; /* The number of held frees for each key (kind's place << 32 | age). */
    size_t count;
    struct held_line {
        uint32_t kind;
        uint32_t age : 29; /* Used only if there are flags: such a free keeps its true age. */
        uint32_t is_free : 1, flags : 2;
    } held[MAX_HELD_LINES];
};

void event_lines_deinit(struct event_lines *lines);

/* The caller writes the lines out before they number MAX_HELD_LINES, and before a tick ends or kinds are dropped. */
void event_lines_write(struct event_lines *lines, struct kinds *kinds, struct fd_writer *writer);

ALWAYS_INLINE void event_lines_add_allocation(struct event_lines *lines, uint32_t kind)
{
    lines->held[lines->count++] = (struct held_line){.kind = kind};
}

ALWAYS_INLINE void event_lines_add_free(struct event_lines *lines, uint32_t kind, uint32_t age, unsigned flags)
{
    lines->held[lines->count++] = (struct held_line){kind, age & 0x1fffffff, true, flags & 3};
    if (age && !flags) {
        bool added;
        struct table_entry *entry = xchecked(table_insert(&lines->age_counts, (uint64_t)kind << 32 | age, &added));
        entry->value++;
    }
}
