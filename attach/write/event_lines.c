#include "attach/write/event_lines.h"

/* A radix sort, youngest first. Most ages fit one digit, so it takes a fraction of qsort()'s time. */
static struct aged_free *sort_by_age(struct event_lines *lines)
{
    enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };
    struct aged_free *from = lines->aged[0], *to = lines->aged[1];
    for (unsigned shift = 0; (uint64_t)lines->age_bits >> shift; shift += DIGIT_BITS) {
        uint32_t starts[DIGITS + 1] = {0};
        for (size_t i = 0; i < lines->aged_count; i++)
            starts[(from[i].age >> shift) % DIGITS + 1]++;
        for (size_t digit = 1; digit < DIGITS; digit++)
            starts[digit] += starts[digit - 1];
        for (size_t i = 0; i < lines->aged_count; i++)
            to[starts[(from[i].age >> shift) % DIGITS]++] = from[i];
        struct aged_free *sorted = to;
        to = from;
        from = sorted;
    }
    return from;
}

/* Points each kind at a chain of its ages. */
static const struct aged_free *chain_ages(struct event_lines *lines, struct kind *kinds)
{
    struct aged_free *ages = sort_by_age(lines);
    for (uint32_t i = 0; i < lines->aged_count; i++) {
        struct kind *kind = &kinds[ages[i].kind];
        ages[i].next = kind->next_age;
        kind->next_age = i + 1;
    }
    return ages;
}

/* Oldest first, so that no free of age 0 comes before its allocation. */
ALWAYS_INLINE uint32_t take_age(const struct aged_free *ages, struct kind *kind)
{
    const struct aged_free *oldest = &ages[kind->next_age - 1];
    kind->next_age = oldest->next;
    return oldest->age;
}

void event_lines_write(struct event_lines *lines, struct kinds *kinds, struct fd_writer *writer)
{
    enum { LINES_AT_ONCE = 256, MAX_LINE = 32 };
    struct kind *all = kinds->all.items;
    const struct aged_free *ages = chain_ages(lines, all);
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
    lines->count = lines->aged_count = lines->age_bits = 0;
}
