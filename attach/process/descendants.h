/* Looks at a process's descendants by pid, without opening them. process_list_descendants() finds them. */
#pragma once

#include "attach/process/procfs.h"

/* Starting a small program touches less memory than this. */
enum { HELPER_COMMAND_BYTES = 1 << 20 };

bool descendant_read_stat(pid_t pid, struct task_stat *stat);

/* Resident and swapped. 0 once it has ended. */
uint64_t descendant_anonymous_size(pid_t pid);

/* The anonymous memory that it has gained since its fork or exec, beyond that of a helper command. */
uint64_t descendant_notable_growth(pid_t pid);
