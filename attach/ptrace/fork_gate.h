/*
 * Holds back other threads' forks while the library is being loaded. A child that was forked in the middle of a dlopen
 * would inherit a locked or half-changed loader, and hang or abort in its own dlopen, getpwnam, iconv_open or
 * backtrace.
 */
#pragma once

#include "attach/ptrace/remote.h"

/* Forks wait until the clean-ups that this adds have run. Fails if a lock that it needs stays taken. */
bool fork_gate_close(struct remote *remote, const struct program *program);
