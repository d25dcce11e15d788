/* Numbers the stacks that threads send, as nodes of one tree. Runs where the channel is read. */
#pragma once

#include "track/base/table.h"
#include "track/drain/sink.h"

/* One thread's current stack. Entry 0 is the root. */
struct thread_stack {
    struct stack_level {
        uint64_t ip, hash;
    } * entries;
    size_t capacity; /* In bytes. */
    size_t depth;
};

struct stack_tree {
    struct table nodes; /* By the hash of the whole stack. */
    uint32_t node_count;
    struct sink *sink; /* Told of each new node, after its parent. */
};

uint32_t stack_tree_add(struct stack_tree *tree, const struct thread_stack *stack);

/* A key of 0 marks a free entry of the table, hence the `| 1`. Returns the stack's node, or 0 when out of memory. */
static inline uint32_t stack_tree_find(struct stack_tree *tree, const struct thread_stack *stack)
{
    const struct table_entry *entry = table_find(&tree->nodes, stack->entries[stack->depth].hash | 1);
    return LIKELY(entry) ? (uint32_t)entry->value : stack_tree_add(tree, stack);
}

/* For when addresses change their meaning: every stack gets new nodes from here on. */
static inline void stack_tree_forget(struct stack_tree *tree)
{
    table_deinit(&tree->nodes);
}
