#include "inject/register_keeping.h"

#include "inject/enclosure.h"
#include "inject/hooks.h"
#include "inject/threads.h"

/* Stands in for the binding, so that the ordinary hooks call the real function as its caller did. */
struct stand_in {
    struct binding binding;
    struct kept_call *call;
    const uintptr_t *stack;
};

/* The caller's words, or a copy of those that exist. NULL if that cannot be told, as nothing is recorded. */
static const uintptr_t *find_stack_words(const struct kept_call *call, uintptr_t copy[COPIED_STACK_WORDS])
{
    uintptr_t last_page = page_start((uintptr_t)&call->stack[COPIED_STACK_WORDS - 1]);
    if (LIKELY(last_page == page_start((uintptr_t)&call->ip)))
        return call->stack;
    /* A fiber's stack may end there. */
    enum memory_probe probe = thread_probe_memory(last_page);
    if (probe != MEMORY_IS_UNREADABLE)
        return probe == MEMORY_IS_READABLE ? call->stack : NULL;
    for (size_t i = 0; i < COPIED_STACK_WORDS; i++)
        copy[i] = (uintptr_t)&call->stack[i] < last_page ? call->stack[i] : 0;
    return copy;
}

static uintptr_t call_for_stand_in(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t stand_in)
{
    (void)a, (void)b, (void)c, (void)d, (void)e;
    const struct stand_in *own = (const struct stand_in *)stand_in;
    struct kept_call *call = own->call;
    call_with_registers(call->binding->code, call->registers, own->stack);
    return call->registers[CPU_RESULT_REGISTER];
}

/* Clears the call's binding once the real function has run. Otherwise the hook passes the call on. */
void serve_kept_call(struct kept_call *call)
{
    const struct binding *binding = call->binding;
    struct stand_in stand_in;
    uintptr_t near_end[COPIED_STACK_WORDS];
    stand_in.stack = find_stack_words(call, near_end);
    if (UNLIKELY(!stand_in.stack))
        return;
    stand_in.call = call;
    stand_in.binding.real = binding->real == enclosure_call ? enclosure_call : call_for_stand_in;
    stand_in.binding.code = (uintptr_t)call_for_stand_in;
    stand_in.binding.function = binding->function;
    stand_in.binding.call = binding->call;
    const uintptr_t *arguments = call->registers;
    struct registers caller = {call->ip, (uintptr_t)call->stack, call->fp};
    if (binding->argument)
        hook_for_caller(binding->fixed_size ? binding->fixed_size : arguments[binding->argument - 1], 0, 0, 0, 0,
                        &stand_in.binding, caller);
    else
        hook_for_caller(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], &stand_in.binding,
                        caller);
    call->binding = NULL;
}
