/* A report or a comparison as one HTML file that needs nothing else. */
#pragma once

#include "attach/output/view.h"

/* With `before`, compares. Without, the result was read with `keep_series` and `keep_spans`. */
void page_write(const struct view *view, const struct result *result, const struct result *before,
                const struct analysis_options *options);
