/*
 * Tells a call that an allocator or a pool makes to serve another call, where their code cannot be told from the
 * program's. The outer call runs in an enclosure, a record on the stack that the thread's variable points to.
 */
#pragma once

#include "inject/bindings.h"

struct enclosure {
    uintptr_t arguments[2];
    const struct enclosure *outer;
};

#pragma GCC visibility push(hidden)

/* After a longjmp out of the call, it points to what is no enclosure any more. */
extern __thread const struct enclosure *current_enclosure __attribute__((tls_model("initial-exec")));

/* Calls the code of the binding, its sixth argument, in an enclosure. */
real_function enclosure_call;
extern const char after_enclosure_call[];

bool enclosure_is_open(void);

#pragma GCC visibility pop

/* Whether the outer call was given this block too. Any other block that it frees is the program's, or unknown. */
ALWAYS_INLINE bool enclosure_has_block(uintptr_t block)
{
    /* Read once: a signal handler on another stack may clear the variable at any moment. */
    const struct enclosure *enclosure = current_enclosure;
    return UNLIKELY(enclosure) && enclosure_is_open() &&
           (enclosure->arguments[0] == block || enclosure->arguments[1] == block);
}
