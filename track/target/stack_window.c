#include "track/target/stack_window.h"

/* A stack pointer further than this from the top of its thread's stack is on some other stack. */
enum { MAX_STACK_SIZE = 64 << 20 };

struct stack_window window_find(struct own_stack *stack, uintptr_t address)
{
    /* A guard page ends a stack, so whatever is readable all the way from its top belongs to it. */
    while (!stack->low_is_final && address < stack->low && stack->high - address < MAX_STACK_SIZE) {
        stack->low_is_final = !address_is_readable(stack->low - PAGE_BYTES);
        stack->low -= stack->low_is_final ? 0 : PAGE_BYTES;
    }
    if (window_holds(own_stack_window(stack), address))
        return own_stack_window(stack);
    /* On another stack, such as a fiber's, the page that this function is running on needs no asking. */
    bool is_in_use = page_start(address) == page_start((uintptr_t)__builtin_frame_address(0));
    return (struct stack_window){page_start(address), is_in_use || address_is_readable(address) ? PAGE_BYTES : 0};
}
