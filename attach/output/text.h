/* Reports, comparisons and verdicts for people. */
#pragma once

#include "attach/analysis/verdict.h"
#include "attach/output/view.h"

void text_write_report(const struct view *view, const struct result *result);

/* The totals in a line, and the stacks that leak most. */
void text_write_summary(const struct view *view, const struct result *result);

void text_write_diff(const struct view *view, const struct result *before, const struct result *after);
void text_write_verdict(const struct view *view, const struct verdict *verdict);

/* One limit's figure and outcome, in a line that it does not end. */
void text_write_limit(const struct view *view, const struct verdict *verdict, const struct limit *limit);

/* The stacks that add most to a limit's figure. */
void text_write_culprits(const struct view *view, const struct verdict *verdict, const struct limit *limit);

/* What each suppression hid, if there are any. */
void text_write_suppressions(const struct view *view, const struct result *result);
