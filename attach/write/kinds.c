#include "attach/write/kinds.h"

#include <stdlib.h>

void kinds_deinit(struct kinds *kinds)
{
    table_deinit(&kinds->index);
    free(kinds->stack_of_node.items);
    free(kinds->all.items);
    free(kinds->unused.items);
    free(kinds->stacks.items);
}

static void add_to_stack(const struct kinds *kinds, const struct kind *kind, struct stack_totals *stacks)
{
    struct block_sums *sums = &stacks[kind->stack].sums;
    sums->allocations += kind->allocations * kind->count;
    sums->bytes += kind->allocations * kind->bytes;
    sums->frees += kind->frees * kind->count;
    sums->freed += kind->frees * kind->bytes;
    if (kinds->sample_interval) {
        struct sample_variance each = kind_variance(kinds, kind);
        sample_variance_add(&sums->allocated_variance, each, (double)kind->allocations);
        sample_variance_add(&sums->freed_variance, each, (double)kind->frees);
    }
}

static void drop(struct kinds *kinds, struct kind *kind)
{
    add_to_stack(kinds, kind, kinds->stacks.items);
    table_remove(&kinds->index, table_find(&kinds->index, kind->key));
    ARRAY_PUSH(&kinds->unused, (uint32_t)(kind - kinds->all.items));
    kind->node = 0;
}

void kinds_sweep(struct kinds *kinds)
{
    for (size_t i = 0; i < kinds->all.count; i++)
        if (kinds->all.items[i].node && kinds->all.items[i].allocations == kinds->all.items[i].frees)
            drop(kinds, &kinds->all.items[i]);
    /* The next sweep waits until every stack could have new kinds. Otherwise a program with very many stacks would have
     * its kinds dropped and defined over and over. */
    kinds->next_sweep = 2 * (kinds->index.count + kinds->stacks.count);
}

uint32_t kinds_add(struct kinds *kinds, struct kind kind)
{
    char number[32] = {0};
    kind.number_length = (uint8_t)(put_hex(number, kinds->defined++) - number);
    memcpy(kind.number, number, sizeof kind.number);

    while (kinds->stack_of_node.count <= kind.node)
        ARRAY_PUSH(&kinds->stack_of_node, 0);
    uint32_t *stack = &kinds->stack_of_node.items[kind.node];
    if (!*stack) {
        ARRAY_PUSH(&kinds->stacks, (struct stack_totals){.node = kind.node});
        *stack = (uint32_t)kinds->stacks.count;
    }
    kind.stack = *stack - 1;

    if (!kinds->unused.count)
        ARRAY_PUSH(&kinds->all, kind);
    uint32_t place = kinds->unused.count ? kinds->unused.items[--kinds->unused.count] : (uint32_t)kinds->all.count - 1;
    kinds->all.items[place] = kind;
    bool added;
    struct table_entry *entry = xchecked(table_insert(&kinds->index, kind.key, &added));
    entry->value = place;
    return place;
}

void kinds_sum_stacks(const struct kinds *kinds, stack_totals_list *stacks)
{
    stacks->count = 0;
    ARRAY_EXTEND_FROM(stacks, &kinds->stacks);
    for (size_t i = 0; i < kinds->all.count; i++)
        if (kinds->all.items[i].node)
            add_to_stack(kinds, &kinds->all.items[i], stacks->items);
}
