/* The lines that every kind of trace has. */
#pragma once

#include "attach/trace/parser.h"

extern const struct line_type common_lines[];
