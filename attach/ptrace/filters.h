/* The seccomp filters of a stopped thread, judged against the system calls that an injection makes. */
#pragma once

#include "attach/ptrace/tracee.h"
#include "track/base/seccomp.h"

struct filters {
    ARRAY(struct sock_fprog) programs;
    bool is_present; /* Whether or not the programs could be read. */
    bool trusted;    /* The user has taken the risk of what cannot be worked out. */
};

/* Whether we are able to read any thread's filters. The error says what to do if not. */
bool filters_are_readable(struct error *error);

/* Fails if a call that the injection needs could kill the process. Needs filters_deinit() either way. */
bool filters_init(struct filters *filters, const struct tracee *tracee, bool trusted, bool starts_library,
                  struct error *error);
void filters_deinit(struct filters *filters);

/* The same test as filters_init() makes, for one more call. */
bool filters_check(const struct filters *filters, const struct seccomp_call *call, struct error *error);

/* Whether the thread survives asking for code to be made writable, and read-only again. */
bool filters_allow_writable_code(const struct filters *filters);

/* Whether the thread may make this call with any arguments. */
bool filters_surely_allow(const struct tracee *tracee, long number);

/*
 * Comes before any release. The kernel resumes a stopped sleep through a call of its own, restart_syscall. If the
 * thread's filter forbids that, this has the program's call made again in its place.
 */
void filters_avoid_fatal_restart(struct tracee *tracee);
