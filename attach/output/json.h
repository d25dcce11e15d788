/* Reports, comparisons and verdicts for programs. docs/reports.md lists the keys. */
#pragma once

#include "attach/analysis/verdict.h"
#include "attach/output/view.h"

void json_write_report(const struct view *view, const struct result *result);
void json_write_diff(const struct view *view, const struct result *before, const struct result *after);
void json_write_verdict(const struct view *view, const struct verdict *verdict);
