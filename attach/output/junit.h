/* A verdict as JUnit XML, which CI systems show: one test case a limit. */
#pragma once

#include "attach/analysis/verdict.h"
#include "attach/output/view.h"

void junit_write(const struct view *view, const struct verdict *verdict);
