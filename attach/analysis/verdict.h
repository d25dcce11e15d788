/* Holds a result to limits. It passes or fails only what the trace can show. */
#pragma once

#include "attach/analysis/caveats.h"

/* In rising order of precedence. */
enum outcome { OUTCOME_PASSED, OUTCOME_UNDECIDED, OUTCOME_FAILED };

extern const char *const outcome_names[OUTCOME_FAILED + 1];

enum limit_kind { LIMIT_GROWTH, LIMIT_LEAKED, LIMIT_PEAK, LIMIT_ALLOCATIONS, LIMIT_RSS_GROWTH, LIMIT_KIND_COUNT };

struct limit {
    enum limit_kind kind;
    const char *name;   /* What follows --max-. */
    enum metric metric; /* Gives the unit, and ranks the stacks behind a failure. */
    int64_t most;

    int64_t value;     /* The total, or its increase over the baseline's. */
    int64_t low, high; /* What the value may really be, given sampling, missed frees and unseen growth. */
    enum outcome outcome;
    const char *doubt; /* Why it is undecided. */
};

struct verdict {
    const struct result *result, *baseline; /* The baseline may be NULL. */
    bool is_heap_only;                      /* Growth outside the recorded heap is not held against it. */
    ARRAY(struct limit) limits;
    caveat_list caveats;
    size_t own_caveat_count; /* The baseline's follow these. */
    enum outcome outcome;
};

void verdict_init(struct verdict *verdict, const struct result *result, const struct result *baseline,
                  bool is_heap_only);
void verdict_add_limit(struct verdict *verdict, enum limit_kind kind, int64_t most);
void verdict_deinit(struct verdict *verdict);
