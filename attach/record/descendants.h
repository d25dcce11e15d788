/*
 * How a family gains members. A forked child, or a program that `run` preloads, comes to a lobby by itself. Any other
 * descendant has to be found, and is then attached to.
 */
#pragma once

#include "attach/record/family.h"

void descendants_admit(struct family *family, const struct visitor *visitors, size_t count);
void descendants_search(struct family *family);

/* For a member whose recording has ended because it ran another program. */
void descendants_follow_exec(struct family *family, const struct process *process);

/* Whether a process that is no member may still become one. */
bool descendants_may_come(const struct family *family);
