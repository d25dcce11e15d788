/* The parts of a result as JSON values. Each function returns a new reference. */
#pragma once

#include "attach/analysis/caveats.h"

#include <jansson.h>

/* Null for NULL. */
json_t *json_of_text(const char *text);

json_t *json_of_figures(const struct figures *figures, bool is_sampled);
json_t *json_of_frame(const struct catalog *catalog, const struct trace_frame *frame);
json_t *json_of_caveats(const caveat_list *caveats);

/* What was recorded, whether it is complete, and the totals. */
json_t *json_of_overview(const struct result *result);

/* Threads, timeline, sizes, lifetimes and pages. */
json_t *json_of_distributions(const struct result *result);
