/* Lets the unwinder read a stack without faulting, and mostly without asking the kernel. Runs in the target. */
#pragma once

#include "track/base/system.h"

/* Memory that is known to be readable. */
struct stack_window {
    uintptr_t start, size;
};

/* The part of a thread's own stack that is known to be mapped. It grows downwards as deeper frames are met. */
struct own_stack {
    uintptr_t low, high;
    bool low_is_final;
};

ALWAYS_INLINE bool window_holds(struct stack_window window, uintptr_t address)
{
    return address - window.start < window.size;
}

ALWAYS_INLINE struct stack_window own_stack_window(const struct own_stack *stack)
{
    return (struct stack_window){stack->low, stack->high - stack->low};
}

/* A window that holds the word at the address. Empty if that cannot be read. */
struct stack_window window_find(struct own_stack *stack, uintptr_t address);

/* Moves the window if it has to. Addresses are aligned, so a word lies on one page. */
ALWAYS_INLINE bool window_can_read(struct own_stack *stack, struct stack_window *window, uintptr_t address)
{
    return LIKELY(window_holds(*window, address)) || (*window = window_find(stack, address)).size;
}

ALWAYS_INLINE bool window_read(struct own_stack *stack, struct stack_window *window, uintptr_t address, uintptr_t *word)
{
    if (UNLIKELY(!window_can_read(stack, window, address)))
        return false;
    *word = *(const uintptr_t *)address;
    return true;
}
