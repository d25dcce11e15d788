#include "attach/symbols/range_index.h"

#include <stdlib.h>

void range_index_add(range_index *index, uint64_t start, uint64_t end, uint32_t value)
{
    if (start < end && index->count < NO_INDEX)
        ARRAY_PUSH(index, (struct range){start, end, value, NO_INDEX});
}

static int outer_first(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    if (a->end != b->end)
        return a->end > b->end ? -1 : 1;
    return (a->value > b->value) - (a->value < b->value);
}

/* The first range that holds the address, going outwards from this one. */
static uint32_t climb(const range_index *index, uint32_t position, uint64_t address)
{
    while (position != NO_INDEX && index->items[position].end <= address)
        position = index->items[position].enclosing;
    return position;
}

void range_index_sort(range_index *index)
{
    if (index->count > 1)
        qsort(index->items, index->count, sizeof *index->items, outer_first);
    for (uint32_t i = 1; i < index->count; i++)
        index->items[i].enclosing = climb(index, i - 1, index->items[i].start);
}

const struct range *range_index_find(const range_index *index, uint64_t address)
{
    uint32_t low = 0, high = (uint32_t)index->count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (index->items[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    uint32_t position = low ? climb(index, low - 1, address) : NO_INDEX;
    return position == NO_INDEX ? NULL : &index->items[position];
}
