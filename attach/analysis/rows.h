/* The entries of a report or a comparison: a result's stacks, grouped and ranked. */
#pragma once

#include "attach/analysis/naming.h"
#include "attach/analysis/result.h"

enum grouping {
    GROUP_BY_STACK,    /* Stacks that are equal once their wrappers are folded. */
    GROUP_BY_NAMES,    /* Stacks with the same function names, which holds across builds. */
    GROUP_BY_FUNCTION, /* This and the module are those of the first frame that is not a wrapper. */
    GROUP_BY_MODULE,
    GROUP_BY_THREAD,
    GROUP_NOTHING, /* Each stack as it was recorded. */
};

struct row {
    struct figures figures;          /* In a comparison, the change. */
    const struct stack_entry *entry; /* One of the row's stacks. NULL for a thread. */
    uint32_t thread;
    uint32_t number; /* From before the sorting. */
};

struct rows {
    enum grouping grouping;
    ARRAY(struct row) list;
    struct figures *before; /* In a comparison, by each row's number. */
};

/* With `before`, compares: both results have the same catalog, and stacks are matched by their names. */
void rows_init(struct rows *rows, const struct result *result, const struct result *before, enum grouping grouping,
               struct naming *naming);
void rows_deinit(struct rows *rows);

/* Equal for the stacks that share a row. */
uint64_t rows_key(enum grouping grouping, struct naming *naming, uint32_t stack, bool across_builds);

enum ranking { RANK_LARGEST, RANK_RISING_FIRST, RANK_LARGEST_CHANGE };

void rows_rank(struct rows *rows, enum metric metric, enum ranking ranking);

/* Ranks the rows, and returns how many of them add to the metric. */
size_t rows_rank_culprits(struct rows *rows, enum metric metric);

/* A function's, module's or thread's name, which the caller frees. NULL when it is unknown. */
char *row_name(const struct rows *rows, const struct row *row, struct naming *naming);
