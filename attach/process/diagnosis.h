/* Why a process cannot be attached to, and what to do about it. The functions return false with the error set. */
#pragma once

#include "attach/process/process.h"

/* What decides whether the kernel lets us trace a process. */
struct permission_facts {
    uid_t our_uid, owner;
    bool same_ids; /* All of its user and group ids are ours. */
    bool we_have_ptrace_capability;
    bool has_more_capabilities;
    bool dumpable;
    bool we_are_filtered; /* By seccomp. */
    int yama_scope;       /* 0 without Yama. */
};

bool diagnose_permission(const struct permission_facts *facts, struct error *error);

/* For a pid that /proc does not show. */
bool diagnose_missing(pid_t pid, struct error *error);

/* For a request that the kernel refused with the errno `cause`. */
bool diagnose_refusal(const struct process *process, int cause, struct error *error);

bool diagnose_tracer(pid_t tracer, struct error *error);

/* This one is a check: it returns true when nothing is wrong. */
bool diagnose_frozen(const struct process *process, struct error *error);

bool capability_is_held(int capability);
