/* The library without a recorder: heapattach_start(), heapattach_stop() and the end of the trace at exit. */
#pragma once

#include <stdbool.h>

/* Returns 0 or a negative errno. */
long standalone_start(const char *output, bool is_program_start);

/* For the library's destructor. Finishes once all other destructors have run. */
void standalone_notice_exit(void);
