/*
 * Writes a profile's + and - lines. Blocks of one kind are interchangeable, so the lines are held back and the ages of
 * each kind's frees are dealt out oldest first. In their true order, ages would make many a trace three times as large.
 */
#pragma once

#include "attach/write/kinds.h"
#include "track/trace_format.h"

enum { MAX_HELD_LINES = 1 << 17 };

/* All zeroes is an empty set. */
struct event_lines {
    struct table age_counts; /* By the kind's place above the age. */
    size_t count;
    struct held_line {
        uint32_t kind;
        uint32_t age : 29; /* Only of a free with flags, which keeps its own. */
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
