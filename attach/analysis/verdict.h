/* Holds a result to limits. It passes or fails only what the trace can show. */
#pragma once

#include "attach/analysis/caveats.h"

/* In rising order of precedence. */
enum outcome { OUTCOME_PASSED, OUTCOME_UNDECIDED, OUTCOME_FAILED };

extern const char *const outcome_names[OUTCOME_FAILED + 1];

struct limit {
    enum metric metric;
    int64_t most;

    int64_t value;     /* The total, or its increase over the baseline's. */
    int64_t low, high; /* What the value may really be, given sampling and missed frees. */
    enum outcome outcome;
    const char *doubt; /* Why it is undecided. */
};

struct verdict {
    const struct result *result, *baseline; /* The baseline may be NULL. */
    ARRAY(struct limit) limits;
    caveat_list caveats;
    enum outcome outcome;
};

void verdict_init(struct verdict *verdict, const struct result *result, const struct result *baseline);
void verdict_add_limit(struct verdict *verdict, enum metric metric, int64_t most);
void verdict_deinit(struct verdict *verdict);
