/* A result's stacks merged into a tree, from their callers down or from their allocating frames up. */
#pragma once

#include "attach/analysis/naming.h"
#include "attach/analysis/result.h"

struct branch {
    int64_t value; /* With all that is below it. */
    uint32_t frame, parent;
    uint32_t first_child, next_sibling; /* From the largest to the smallest. 0 is none. */
};

/* Branch 0 is the root. free(tree.items) releases it. */
typedef ARRAY(struct branch) call_tree;

call_tree call_tree_build(const struct result *result, struct naming *naming, enum metric metric, bool top_down);
