/* The pieces that all text outputs are made of. Whatever comes from a trace is made safe for a terminal here. */
#pragma once

#include "attach/analysis/caveats.h"
#include "attach/base/units.h"
#include "attach/output/view.h"

enum style { STYLE_PLAIN, STYLE_BOLD, STYLE_DIM, STYLE_BAD, STYLE_WARNING, STYLE_GOOD, STYLE_PLACE };

/* The text holds no newline: one would be escaped. */
__attribute__((format(printf, 3, 4))) void terminal_print(const struct view *view, enum style style, const char *format,
                                                          ...);

/* A size or a count. Growth always has a sign. */
struct units_text terminal_amount(enum metric metric, int64_t value, bool with_sign);
struct units_text terminal_time(uint64_t ms);

/* One figure, with its error if it is an estimate. */
void terminal_print_figure(const struct view *view, const struct figures *figures, enum metric metric, bool is_change);

void terminal_print_caveats(const struct view *view, const caveat_list *caveats);

/* The function, padded to `width`, and where it is. */
void terminal_print_frame(const struct view *view, uint32_t number, enum style style, int width);

/* Prints up to view->top of the rows from `first` to `end` whose metric is not zero, and sums up the others.
 * They are numbered on from `*shown`. */
void terminal_print_rows(const struct view *view, const struct rows *rows, size_t first, size_t end, size_t *shown);
