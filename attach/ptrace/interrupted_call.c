#include "attach/ptrace/interrupted_call.h"

#include "attach/base/clock.h"
#include "attach/ptrace/filters.h"
#include "attach/ptrace/spare_code.h"
#include "attach/ptrace/syscalls.h"
#include "attach/ptrace/transfer.h"
#include "attach/ptrace/workspace.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/param.h>

union continuation_data {
    struct transfer_data transfer;
    struct timespec timeout;
};

/* Addresses on the thread's stack: of the block that the spare code works from, and of what its arguments point to. */
struct slot {
    uint64_t block, data;
};

/*
 * There are two slots, so that the one in use stays whole until the registers point to the other. Both blocks lie above
 * the data, which most calls do not have: a goroutine may have under 600 bytes of stack left.
 */
static struct slot choose_slot(const struct tracee *tracee, const cpu_registers *program_registers)
{
    uint64_t block_size = roundup(CPU_CONTINUATION_SIZE, 16), data_size = sizeof(union continuation_data);
    uint64_t top = (cpu_stack_pointer(program_registers) - cpu_red_zone) & ~UINT64_C(15);
    uint64_t count = cpu_stack_pointer(&tracee->registers) == top - block_size ? 2 : 1;
    return (struct slot){top - count * block_size, top - 2 * block_size - count * data_size};
}

/* `data` may be NULL. */
static void enter_continuation(struct tracee *tracee, const struct program *program, cpu_registers registers,
                               const struct cpu_continuation *continuation, const union continuation_data *data)
{
    uint64_t code = spare_code_find(program);
    struct slot slot = choose_slot(tracee, &registers);
    const struct mapping *stack = maps_find(&program->maps, data ? slot.data : slot.block);
    /* The kernel now makes the call, unless a handler runs first and it is due to end after all. */
    cpu_set_syscall_result(&registers, -ERESTARTNOHAND);
    if ((!stack || stack->protection & PROT_WRITE) && spare_code_install(tracee, code) &&
        (!data || process_write(tracee->process, slot.data, data, sizeof *data)) &&
        cpu_enter_continuation(&registers, tracee->process, code, slot.block, continuation))
        tracee_set_registers(tracee, &registers);
}

static bool is_in_spare_code(const cpu_registers *registers, uint64_t code)
{
    return code && cpu_instruction_pointer(registers) - code < cpu_spare_code().size;
}

bool interrupted_call_continue(struct tracee *tracee, const struct program *program, cpu_registers *view)
{
    uint64_t code = spare_code_find(program);
    struct cpu_continuation continuation = {0};
    *view = tracee->registers;
    if (is_in_spare_code(view, code) && !cpu_leave_continuation(view, tracee->process, code, &continuation.done))
        return false;
    long result = cpu_syscall_result(view);
    if (result <= 0 || !cpu_is_leaving_syscall(view, tracee->process))
        return true;

    union continuation_data data = {0};
    uint64_t data_address = choose_slot(tracee, view).data;
    continuation.done += (uint64_t)result;
    continuation.number = cpu_syscall_number(view);
    cpu_syscall_arguments(view, continuation.first);
    if (!transfer_plan_rest(tracee->process, &continuation, &data.transfer, data_address))
        return true;
    struct cpu_continuation quiet = continuation;
    if (transfer_avoid_sigpipe(tracee->process, &quiet, data_address) && filters_surely_allow(tracee, quiet.number))
        continuation = quiet;
    enter_continuation(tracee, program, *view, &continuation, data.transfer.vector.iov_len ? &data : NULL);
    return true;
}

void interrupted_call_keep_deadline(struct tracee *tracee, const struct program *program, uint64_t start)
{
    cpu_registers registers = tracee->registers;
    long number = cpu_syscall_number(&registers);
    struct cpu_continuation continuation = {.number = number};
    cpu_syscall_arguments(&registers, continuation.first);
    struct syscall_timeout timeout;
    uint64_t elapsed = clock_now() - start;
    if (cpu_syscall_result(&registers) != -ERESTARTNOHAND || elapsed < MILLISECOND ||
        !syscall_find_timeout(tracee->process, number, continuation.first, &timeout))
        return;
    uint64_t left = timeout.length - MIN(elapsed, timeout.length);
    union continuation_data data = {.timeout = {(time_t)(left / SECOND), (long)(left % SECOND)}};
    uint64_t *argument = &continuation.first[timeout.argument];

    /*
     * A call that the program makes by itself may count on its registers, so the spare code restores them. libc's
     * functions do not, and they are left to make the call: a cancelled thread could not unwind from the spare code.
     */
    bool is_continued = is_in_spare_code(&registers, spare_code_find(program));
    const struct program_module *module = program_find(program, cpu_instruction_pointer(&registers));
    bool in_place = is_continued || (module && module->role == ROLE_LIBC);
    if (!in_place && !workspace_is_on_native_stack(tracee, &program->maps))
        return;
    if (!timeout.is_timespec)
        *argument = howmany(left, MILLISECOND);
    else if (!in_place)
        *argument = choose_slot(tracee, &registers).data;
    else if (!is_continued)
        *argument = workspace_find_lasting(tracee, &program->maps);

    if (!in_place) {
        enter_continuation(tracee, program, registers, &continuation, &data);
    } else if (!timeout.is_timespec ||
               (*argument && process_write(tracee->process, *argument, &data.timeout, sizeof data.timeout))) {
        cpu_replace_syscall(&registers, number, continuation.first);
        tracee_set_registers(tracee, &registers);
    }
}
