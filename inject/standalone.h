/* The library without a recorder: a thread of its own reads the channel and streams the raw trace. */
#pragma once

#include "track/trace_format.h"

#include <stdbool.h>

/* These return 0 or a negative errno. */
long standalone_start(const char *output, bool is_program_start);

/* Completes the trace. */
long standalone_finish(enum end_reason reason);

/* For the library's destructor. Finishes once all other destructors have run. */
void standalone_notice_exit(void);
