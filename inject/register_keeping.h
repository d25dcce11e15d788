/*
 * The hook for a function that may not follow the calling convention. It may have more arguments than a hook passes on,
 * and a compiler that sees its body lets its callers keep values in any register that it leaves alone.
 */
#pragma once

#include "track/channel/copied_stack.h"

#ifndef __ASSEMBLER__
#include "inject/bindings.h"

/* The stack, as register_keeping_hook() has made it. The registers become those that the caller gets back. */
struct kept_call {
    uintptr_t registers[CPU_CALLER_SAVED_REGISTERS]; /* The arguments come first. */
    uintptr_t fp;
    const struct binding *binding; /* Pushed by the pad. */
    uintptr_t ip;
    uintptr_t stack[];
};

#pragma GCC visibility push(hidden)

/* Where the pad jumps. While anything is recorded, it saves the registers and calls the next function. */
void register_keeping_hook(void);
void serve_kept_call(struct kept_call *call);

/* Calls `code` with these registers and words on the stack, and stores the registers that it returns with. */
void call_with_registers(uintptr_t code, uintptr_t *registers, const uintptr_t *stack);
extern const char after_call_with_registers[];

#pragma GCC visibility pop
#endif
