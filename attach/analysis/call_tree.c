#include "attach/analysis/call_tree.h"

#include <stdlib.h>

static int compare_branches(const void *left, const void *right, void *context)
{
    const struct branch *branches = context;
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    int64_t x = llabs(branches[a].value), y = llabs(branches[b].value);
    return x != y ? (x > y) - (x < y) : (a < b) - (a > b);
}

static void link_children(call_tree *tree)
{
    uint32_t *order = xcalloc(tree->count, sizeof *order);
    for (uint32_t i = 1; i < tree->count; i++)
        order[i - 1] = i;
    qsort_r(order, tree->count - 1, sizeof *order, compare_branches, tree->items);
    for (size_t i = 0; i + 1 < tree->count; i++) {
        struct branch *branch = &tree->items[order[i]];
        branch->next_sibling = tree->items[branch->parent].first_child;
        tree->items[branch->parent].first_child = order[i];
    }
    free(order);
}

call_tree call_tree_build(const struct result *result, struct naming *naming, enum metric metric, bool top_down)
{
    call_tree tree = {0};
    struct index index = {0};
    ARRAY_PUSH(&tree, (struct branch){.value = result->totals.of[metric]});
    for (size_t i = 0; i < result->stacks.count; i++) {
        int64_t value = result->stacks.items[i].figures.of[metric];
        if (value == 0)
            continue;
        struct stack_view view = naming_view(naming, result->stacks.items[i].stack);
        uint32_t at = 0;
        for (size_t step = 0; step < view.outer - view.own; step++) {
            uint32_t frame = view.frames[top_down ? view.outer - 1 - step : view.own + step], number;
            if (index_add(&index, hash_combine(frame_key(&result->catalog->frames.items[frame]), at), &number))
                ARRAY_PUSH(&tree, (struct branch){.frame = frame, .parent = at});
            at = number + 1;
            tree.items[at].value += value;
        }
    }
    index_deinit(&index);
    link_children(&tree);
    return tree;
}
