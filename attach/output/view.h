/* What a user chose to see of a result, in any format. */
#pragma once

#include "attach/analysis/rows.h"

#include <stdio.h>

enum tree_order { TREE_NONE, TREE_TOP_DOWN, TREE_BOTTOM_UP };

struct view {
    FILE *out;
    struct naming *naming;
    enum metric metric;
    bool rising_first;
    enum grouping grouping;
    enum tree_order tree;
    size_t top, frames; /* The most entries, and frames of each, to show. SIZE_MAX shows all. */
    bool color, histogram, timeline;
};

/* Whether some of the histogram of sizes comes from a summary, which has no sizes of single blocks. */
static inline bool result_has_mean_sizes(const struct result *result)
{
    for (size_t i = 0; i < result->recordings.count && !result->is_mappings; i++)
        if (result->recordings.items[i].facts.kind == TRACE_SUMMARY)
            return true;
    return false;
}
