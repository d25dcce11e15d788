/* The strings, frames and stack nodes that a page's entries refer to by number. Each is written once, as JSON. */
#pragma once

#include "attach/analysis/naming.h"

#include <stdio.h>

/* The inside of a JSON array. It must not move. */
struct table_text {
    FILE *stream;
    char *text;
    size_t size;
    struct index index;
};

void table_text_init(struct table_text *table);

/* Starts an element, and returns where to write it. */
FILE *table_text_next(struct table_text *table);

size_t table_text_size(const struct table_text *table);

/* Writes `"key":[...],`, unless `out` is NULL, and releases the table. */
void table_text_finish(struct table_text *table, const char *key, FILE *out);

struct tables {
    struct naming *naming;
    struct table_text strings, frames, nodes;
};

void tables_init(struct tables *tables, struct naming *naming);
void tables_finish(struct tables *tables, FILE *out);

/* In bytes of the page. */
size_t tables_size(const struct tables *tables);

/* Adds a stack of frames, innermost first. Returns its innermost node, or -1 when it has none. */
long tables_add_stack(struct tables *tables, const uint32_t *frames, size_t count);
