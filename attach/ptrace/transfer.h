/* Works out the rest of a read or a write that a stop has ended with part of its data moved. */
#pragma once

#include "attach/ptrace/cpu.h"

#include <sys/socket.h>

/* What the arguments for the rest may point to. It is left alone for a call that has no array of buffers. */
struct transfer_data {
    struct iovec vector;
    struct msghdr first, second;
};

/*
 * `continuation` comes with the count that is done, the call's number, and its own arguments as `first`. `data` will
 * lie at `data_address` in the process. Fails if the call has all that it would have waited for, or cannot be
 * continued.
 */
bool transfer_plan_rest(const struct process *process, struct cpu_continuation *continuation,
                        struct transfer_data *data, uint64_t data_address);

/*
 * A send that has moved something returns that count when its peer goes away, but one that has not raises SIGPIPE.
 * This turns a planned rest into calls that raise none. Fails unless it writes or sends to a socket.
 */
bool transfer_avoid_sigpipe(const struct process *process, struct cpu_continuation *continuation,
                            uint64_t data_address);

/* Whether it is a read that SO_RCVLOWAT or a terminal's VMIN keeps waiting although it has some data. */
bool transfer_awaits_more_than_a_byte(const struct process *process, long number, const uint64_t *arguments);

/* Whether a call that is still blocked could be continued after a stop. */
bool transfer_can_continue(const struct process *process, long number, const uint64_t *arguments);
