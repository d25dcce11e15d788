/* Chooses a site and a pad for each function. It only reads the process. */
#pragma once

#include "attach/entries/inventory.h"
#include "track/channel/entry_plan.h"

typedef ARRAY(struct planned_entry) planned_entry_list;

/* Appends each function's entries, the best first. One that cannot be patched safely gets none. */
void plan_entries(planned_entry_list *entries, const struct program *program, struct inventory *inventory);
