/* The recorder's own limits. It may share the target's cgroup, where using too much would get the target killed. */
#pragma once

#include "attach/base/error.h"

#include <stddef.h>
#include <stdint.h>

/* In bytes: the least of what the machine and each of our cgroups can still give. */
uint64_t memory_headroom(void);

/* What of ours the kernel cannot drop and read again. */
uint64_t memory_in_use(void);

/* Whether so little is left under our limits on address space that only completing the traces is safe. */
bool headroom_lacks_address_space(void);

/* Whether address space and descriptors will do for one more session, beside those that have yet to take theirs. */
bool headroom_allows_session(size_t sessions, size_t starting_sessions, struct error *error);
