/* The stacks of a page. Those that matter most are listed until a size is reached. Each other one is summed into the
 * remainder of its site, or if even that is not listed, into one last remainder. So every total stays exact. */
#pragma once

#include "attach/analysis/rows.h"

/* Returns a JSON object of about `budget` bytes at most, which page/model.js reads. The caller frees it. */
char *entries_dump(struct naming *naming, const struct result *result, const struct result *before, size_t budget);
