/* The lines of profiles and summaries, whose stacks have names and whose frees are paired already. */
#pragma once

#include "attach/trace/parser.h"

extern const struct line_type profile_lines[];

/* Reads the run of allocations and frees at the cursor. It stops before a line that it cannot read quickly. */
bool profile_read_events(struct reader *reader, const char *end);
void profile_deinit(struct profile_state *profile);
