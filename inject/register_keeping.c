#include "inject/register_keeping.h"

#include "inject/enclosure.h"
#include "inject/hooks.h"

/* Stands in for the binding, so that the ordinary hooks call the real function as its caller did. */
struct stand_in {
    struct binding binding;
    struct kept_call *call;
};

static void call_original(struct kept_call *call)
{
    const uintptr_t *stack = call->stack;
    uintptr_t last_page = page_start((uintptr_t)&stack[COPIED_STACK_WORDS - 1]), near_end[COPIED_STACK_WORDS];
    /* A fiber's stack may end there. */
    if (UNLIKELY(last_page != page_start((uintptr_t)&call->ip)) && !address_is_readable(last_page)) {
        for (size_t i = 0; i < COPIED_STACK_WORDS; i++)
            near_end[i] = (uintptr_t)&stack[i] < last_page ? stack[i] : 0;
        stack = near_end;
    }
    call_with_registers(call->binding->code, call->registers, stack);
}

static uintptr_t call_for_stand_in(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t stand_in)
{
    (void)a, (void)b, (void)c, (void)d, (void)e;
    struct kept_call *call = ((const struct stand_in *)stand_in)->call;
    call_original(call);
    return call->registers[CPU_RESULT_REGISTER];
}

void serve_kept_call(struct kept_call *call)
{
    const struct binding *binding = call->binding;
    struct stand_in stand_in;
    stand_in.call = call;
    stand_in.binding.real = binding->real == enclosure_call ? enclosure_call : call_for_stand_in;
    stand_in.binding.code = (uintptr_t)call_for_stand_in;
    stand_in.binding.function = binding->function;
    stand_in.binding.call = binding->call;
    const uintptr_t *arguments = call->registers;
    struct registers caller = {call->ip, (uintptr_t)call->stack, call->fp};
    if (binding->argument)
        hook_for_caller(arguments[binding->argument - 1], 0, 0, 0, 0, &stand_in.binding, caller);
    else
        hook_for_caller(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], &stand_in.binding,
                        caller);
}
