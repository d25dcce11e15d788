/* Survives reading a mapped file that its owner truncates, which would otherwise end us with SIGBUS. */
#pragma once

#include <stdbool.h>

/* Between these, a page of a mapped file that the calling thread cannot read is replaced by zeroes for good. They do
 * not nest. The second returns whether every page could be read. */
void mapping_guard_begin(void);
bool mapping_guard_end(void);
