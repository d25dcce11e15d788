#include "inject/enclosure.h"

#include "inject/threads.h"

#include <unwind.h>

enum { DEEPEST_ALLOCATOR_STACK = 1 << 20 };

__thread const struct enclosure *current_enclosure __attribute__((tls_model("initial-exec")));

/* An open enclosure is further up this stack, and has the return address of its call right below it. */
bool enclosure_is_open(void)
{
    uintptr_t here = (uintptr_t)__builtin_frame_address(0), enclosure = (uintptr_t)current_enclosure;
    uintptr_t slot = cpu_return_address_slot(enclosure);
    if (slot - here < DEEPEST_ALLOCATOR_STACK &&
        (page_start(slot) == page_start(here) || thread_probe_memory(slot) == MEMORY_IS_READABLE) &&
        cpu_return_address(enclosure) == (uintptr_t)after_enclosure_call)
        return true;
    current_enclosure = NULL;
    return false;
}

/* The personality routine of enclosure_call(), which an exception or a cancellation calls on its way through. */
_Unwind_Reason_Code enclosure_notice_unwinding(int version, _Unwind_Action actions)
{
    (void)version;
    if (actions & _UA_CLEANUP_PHASE)
        current_enclosure = NULL;
    return _URC_CONTINUE_UNWIND;
}
