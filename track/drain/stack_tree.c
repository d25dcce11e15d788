#include "track/drain/stack_tree.h"

uint32_t stack_tree_add(struct stack_tree *tree, const struct thread_stack *stack)
{
    size_t known = stack->depth;
    const struct table_entry *found = NULL;
    while (known && !(found = table_find(&tree->nodes, stack->entries[known].hash | 1)))
        known--;
    uint32_t node = found ? (uint32_t)found->value : 0;
    while (known++ < stack->depth) {
        bool added;
        struct table_entry *entry = table_insert(&tree->nodes, stack->entries[known].hash | 1, &added);
        if (!entry || tree->node_count == UINT32_MAX)
            return 0;
        tree->sink->node(tree->sink, stack->entries[known].ip - 1, node);
        entry->value = node = ++tree->node_count;
    }
    return node;
}
