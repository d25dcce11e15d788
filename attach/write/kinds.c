#include "attach/write/kinds.h"

#include <stdlib.h>

struct dropped_totals {
    uint32_t node;
    uint64_t allocations, bytes;
};

void kinds_deinit(struct kinds *kinds)
{
    table_deinit(&kinds->index);
    table_deinit(&kinds->dropped_index);
    free(kinds->all.items);
    free(kinds->unused.items);
    free(kinds->dropped.items);
}

static void drop(struct kinds *kinds, struct kind *kind)
{
    bool added;
    struct table_entry *place = xchecked(table_insert(&kinds->dropped_index, kind->node, &added));
    if (added) {
        place->value = kinds->dropped.count;
        ARRAY_PUSH(&kinds->dropped, (struct dropped_totals){.node = kind->node});
    }
    kinds->dropped.items[place->value].allocations += kind->allocations * kind->count;
    kinds->dropped.items[place->value].bytes += kind->allocations * kind->bytes;
    table_remove(&kinds->index, table_find(&kinds->index, kind->key));
    ARRAY_PUSH(&kinds->unused, (uint32_t)(kind - kinds->all.items));
    kind->node = 0;
}

void kinds_sweep(struct kinds *kinds)
{
    for (size_t i = 0; i < kinds->all.count; i++)
        if (kinds->all.items[i].node && kinds->all.items[i].allocations == kinds->all.items[i].frees)
            drop(kinds, &kinds->all.items[i]);
    /* Room for each stack to come back, or a program of very many stacks would have them defined over and over. */
    kinds->next_sweep = 2 * (kinds->index.count + kinds->dropped.count);
}

uint32_t kinds_add(struct kinds *kinds, struct kind kind)
{
    char number[32] = {0};
    kind.number_length = (uint8_t)(put_hex(number, kinds->defined++) - number);
    memcpy(kind.number, number, sizeof kind.number);

    if (!kinds->unused.count)
        ARRAY_PUSH(&kinds->all, kind);
    uint32_t place = kinds->unused.count ? kinds->unused.items[--kinds->unused.count] : (uint32_t)kinds->all.count - 1;
    kinds->all.items[place] = kind;
    bool added;
    struct table_entry *entry = xchecked(table_insert(&kinds->index, kind.key, &added));
    entry->value = place;
    return place;
}

void kinds_write_totals(struct kinds *kinds, struct fd_writer *out, const uint32_t *node_numbers)
{
    for (size_t i = 0; i < kinds->dropped.count; i++) {
        const struct dropped_totals *totals = &kinds->dropped.items[i];
        change_write(out, (struct change_origin){.node = node_numbers[totals->node]}, 0,
                     &(struct change){totals->allocations, totals->bytes, totals->allocations, totals->bytes, 0, 0});
    }
    for (size_t i = 0; i < kinds->all.count; i++) {
        const struct kind *kind = &kinds->all.items[i];
        if (kind->node)
            change_write(out, (struct change_origin){.node = node_numbers[kind->node]}, 0,
                         &(struct change){kind->allocations * kind->count, kind->allocations * kind->bytes,
                                          kind->frees * kind->count, kind->frees * kind->bytes, 0, 0});
    }
}
