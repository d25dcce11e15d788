/* The lines of raw traces, whose frees are paired here by address. */
#pragma once

#include "attach/trace/parser.h"

extern const struct line_type raw_lines[];

/* These take NULL, which is the state of a trace that has had no event. */
void raw_visit_blocks(const struct raw_state *raw, block_visitor *visit, void *context);
void raw_destroy(struct raw_state *raw);
