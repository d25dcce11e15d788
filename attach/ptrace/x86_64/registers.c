/* The general registers of x86-64, in system calls and for the unwinder. */
#include "attach/ptrace/cpu.h"

#include <libunwind.h>
#include <linux/audit.h>

enum { SYSCALL_INSTRUCTION_SIZE = 2 };

const uint32_t cpu_audit_architecture = AUDIT_ARCH_X86_64;
const uint64_t cpu_red_zone = 128;
const bool cpu_tls_lies_below = true;

uint64_t cpu_instruction_pointer(const cpu_registers *registers)
{
    return registers->rip;
}

uint64_t cpu_stack_pointer(const cpu_registers *registers)
{
    return registers->rsp;
}

uint64_t cpu_thread_register(const cpu_registers *registers)
{
    return registers->fs_base;
}

bool cpu_unwind_register(const cpu_registers *registers, int libunwind_number, uint64_t *value)
{
    const cpu_registers *r = registers;
    const uint64_t in_order[UNW_X86_64_RIP + 1] = {r->rax, r->rdx, r->rcx, r->rbx, r->rsi, r->rdi,
                                                   r->rbp, r->rsp, r->r8,  r->r9,  r->r10, r->r11,
                                                   r->r12, r->r13, r->r14, r->r15, r->rip};
    if ((size_t)libunwind_number >= LENGTH_OF(in_order))
        return false;
    *value = in_order[libunwind_number];
    return true;
}

long cpu_syscall_number(const cpu_registers *registers)
{
    return (long)registers->orig_rax;
}

uint64_t cpu_syscall_argument(const cpu_registers *registers, size_t index)
{
    const cpu_registers *r = registers;
    return (const uint64_t[CPU_ARGUMENTS]){r->rdi, r->rsi, r->rdx, r->r10, r->r8, r->r9}[index];
}

void cpu_syscall_arguments(const cpu_registers *registers, uint64_t arguments[CPU_ARGUMENTS])
{
    for (size_t i = 0; i < CPU_ARGUMENTS; i++)
        arguments[i] = cpu_syscall_argument(registers, i);
}

long cpu_syscall_result(const cpu_registers *registers)
{
    return (long)registers->rax;
}

void cpu_set_syscall_result(cpu_registers *registers, long result)
{
    registers->rax = (uint64_t)result;
}

static bool is_syscall_instruction(const struct process *process, uint64_t address)
{
    unsigned char code[SYSCALL_INSTRUCTION_SIZE];
    return process_read(process, address, code, sizeof code) && code[0] == 0x0f && code[1] == 0x05;
}

bool cpu_is_leaving_syscall(const cpu_registers *registers, const struct process *process)
{
    return cpu_syscall_number(registers) >= 0 &&
           is_syscall_instruction(process, registers->rip - SYSCALL_INSTRUCTION_SIZE) &&
           !(registers->rax == registers->orig_rax && is_syscall_instruction(process, registers->rip));
}

void cpu_replace_syscall(cpu_registers *registers, long number, const uint64_t *arguments)
{
    registers->orig_rax = (uint64_t)number;
    if (!arguments)
        return;
    registers->rdi = arguments[0];
    registers->rsi = arguments[1];
    registers->rdx = arguments[2];
    registers->r10 = arguments[3];
    registers->r8 = arguments[4];
    registers->r9 = arguments[5];
}

void cpu_repeat_syscall(cpu_registers *registers)
{
    registers->rax = registers->orig_rax;
    registers->rip -= SYSCALL_INSTRUCTION_SIZE;
}

void cpu_jump(cpu_registers *registers, uint64_t address, uint64_t stack_pointer)
{
    registers->rip = address;
    registers->rsp = stack_pointer;
    registers->orig_rax = UINT64_MAX;
}
