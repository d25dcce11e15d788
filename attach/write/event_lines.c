#include "attach/write/event_lines.h"

#include <stdlib.h>

void event_lines_deinit(struct event_lines *lines)
{
    table_deinit(&lines->age_counts);
}

static int compare_descending(const void *left, const void *right)
{
    const struct table_entry *a = left, *b = right;
    return (a->key < b->key) - (a->key > b->key);
}

/* Empties the table into a list, ended by a key of 0, and points each kind at its oldest age there. */
static struct table_entry *sort_ages(struct table *counts, struct kinds *kinds)
{
    struct table_entry *ages = xcalloc(counts->count + 1, sizeof *ages);
    size_t count = 0;
    for (struct table_entry *entry = counts->entries; count < counts->count; entry++) {
        ages[count] = *entry;
        count += entry->key != 0;
        *entry = (struct table_entry){0};
    }
    counts->count = 0;
    qsort(ages, count, sizeof *ages, compare_descending);
    while (count--)
        kinds->all.items[ages[count].key >> 32].next_age = (uint32_t)count + 1;
    return ages;
}

/* Oldest first, so that no free of age 0 comes before its allocation. */
ALWAYS_INLINE uint32_t take_age(struct table_entry *ages, struct kind *kind)
{
    struct table_entry *age = &ages[kind->next_age - 1];
    if (--age->value == 0)
        kind->next_age = age[1].key && age[1].key >> 32 == age->key >> 32 ? kind->next_age + 1 : 0;
    return (uint32_t)age->key;
}

void event_lines_write(struct event_lines *lines, struct kinds *kinds, struct fd_writer *writer)
{
    enum { LINES_AT_ONCE = 256, MAX_LINE = 32 };
    struct table_entry *ages = sort_ages(&lines->age_counts, kinds);
    struct kind *all = kinds->all.items;
    for (const struct held_line *next = lines->held, *end = next + lines->count; next < end;) {
        char *out = fd_writer_reserve(writer, LINES_AT_ONCE * MAX_LINE + MAX_SHORT_LINE);
        for (const struct held_line *stop = end - next > LINES_AT_ONCE ? next + LINES_AT_ONCE : end; next < stop;) {
            const struct held_line line = *next++;
            struct kind *kind = &all[line.kind];
            out[0] = (char)(line.is_free ? TAG_FREE[0] : TAG_ALLOCATION[0]);
            out[1] = ' ';
            memcpy(out + 2, kind->number, sizeof kind->number);
            out += 2 + kind->number_length;
            if (line.flags) {
                out = put_field(out, line.age);
                *out++ = ' ';
                *out++ = (char)('0' + line.flags);
            } else if (line.is_free & (kind->next_age != 0)) {
                out = put_field(out, take_age(ages, kind));
            }
            *out++ = '\n';
        }
        writer->cursor = out;
    }
    lines->count = 0;
    free(ages);
}
