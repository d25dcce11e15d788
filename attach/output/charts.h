/* The pictures of a text report. */
#pragma once

#include "attach/output/view.h"

/* Live bytes over time, in one line that it does not end. */
void chart_print_sparkline(const struct view *view, const struct timeline *timeline);

void chart_print_timeline(const struct view *view, const struct result *result);
void chart_print_histograms(const struct view *view, const struct result *result);
void chart_print_tree(const struct view *view, const struct result *result);
