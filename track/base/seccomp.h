/* Works out what a seccomp filter would do to a system call, without making the call. Runs in the target too. */
#pragma once

#include <linux/filter.h>
#include <stddef.h>
#include <stdint.h>

/* Bits: where the answer hangs on something unknown, several are set. */
enum seccomp_outcome {
    SECCOMP_ALLOWS = 1,
    SECCOMP_FAILS = 2,
    SECCOMP_KILLS = 4,
    SECCOMP_ASKS = 8, /* A tracer or a supervisor decides. It comes with the bits for what usually follows. */
};

struct seccomp_call {
    int number;
    unsigned known; /* A bit for each argument that is given. */
    uint64_t arguments[6];
};

/* A program that cannot be followed counts as one that kills. So does SIGSYS, whose handler we cannot judge. */
unsigned seccomp_evaluate(const struct sock_filter *filter, size_t length, uint32_t architecture,
                          const struct seccomp_call *call);
