/* The recorder's own memory. It may share the target's cgroup, where using too much would get the target killed. */
#pragma once

#include <stdint.h>

/* In bytes: the least of what the machine and each of our cgroups can still give. */
uint64_t memory_headroom(void);

/* What of ours the kernel cannot drop and read again. */
uint64_t memory_in_use(void);
