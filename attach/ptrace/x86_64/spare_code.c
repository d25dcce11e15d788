/* The spare code for x86-64, and the state of a thread that runs it. */
#include "attach/ptrace/cpu.h"

#include <linux/futex.h>
#include <sys/syscall.h>

/* What the stack pointer points to while a system call is being continued. */
struct continuation_block {
    uint64_t done, first_size;
    uint64_t number, second_rsi, second_rdx;
    uint64_t rdi, rsi, rdx, r10, r8, r9, rip, flags, rsp, orig_rax; /* The program's own. */
};

_Static_assert(sizeof(struct continuation_block) == CPU_CONTINUATION_SIZE, "the block fits");
_Static_assert(SYS_futex == 202 && FUTEX_WAIT_PRIVATE == 128 && CPU_GATE_CLOSED == 0x68656170, "as in the code");

/* clang-format off */
__asm__(".pushsection .rodata\n"
        ".balign 8\n"
        "spare_start:\n"
        "    syscall\n"
        "spare_after_call:\n"
        "    test %rax, %rax\n"
        "    js 1f\n"
        "    add %rax, (%rsp)\n"        /* done */
        "    cmp %rax, 8(%rsp)\n"       /* first_size */
        "    jne 2f\n"
        "    movq $-1, 8(%rsp)\n"       /* There is no third call. */
        "    mov 16(%rsp), %rax\n"
        "    mov 24(%rsp), %rsi\n"
        "    mov 32(%rsp), %rdx\n"
        "    jmp spare_start\n"
        "1:  cmpq $0, (%rsp)\n"         /* As in the kernel, an error counts only if nothing was moved. */
        "    je 3f\n"
        "2:  mov (%rsp), %rax\n"
        "3:  add $40, %rsp\n"
        "    pop %rdi; pop %rsi; pop %rdx; pop %r10; pop %r8; pop %r9\n"
        "    pop %rcx\n"                /* A system call leaves its return address here too. */
        "    popfq\n"
        "    pop %rsp\n"
        "    jmp *%rcx\n"

        "spare_fork_handler:\n"
        "    mov spare_gate(%rip), %rdi\n"
        "    test %rdi, %rdi\n"
        "    jz 4f\n"
        "    push $0; push $1\n"        /* A timeout of one second. */
        "    mov %rsp, %r10\n"
        "    mov $0x68656170, %edx\n"
        "    mov $128, %esi\n"
        "    mov $202, %eax\n"
        "    syscall\n"
        "    add $16, %rsp\n"
        "    cmp $-4, %eax\n"           /* EINTR */
        "    je spare_fork_handler\n"
        "4:  ret\n"
        ".balign 8\n"
        "spare_gate:\n"
        ".popsection\n");
/* clang-format on */

__attribute__((visibility("hidden"))) extern const unsigned char spare_start[], spare_after_call[],
    spare_fork_handler[], spare_gate[];

static size_t offset_of(const unsigned char *label)
{
    return (uintptr_t)label - (uintptr_t)spare_start;
}

struct cpu_spare_code cpu_spare_code(void)
{
    return (struct cpu_spare_code){.bytes = spare_start,
                                   .size = offset_of(spare_gate),

                                   .fork_handler_offset = offset_of(spare_fork_handler)};
}

bool cpu_enter_continuation(cpu_registers *registers, const struct process *process, uint64_t code, uint64_t block,
                            const struct cpu_continuation *continuation)
{
    const cpu_registers *r = registers;
    /* clang-format off */
    const struct continuation_block contents = {
        .done = continuation->done, .first_size = continuation->has_second ? continuation->first_size : UINT64_MAX,
        .number = (uint64_t)continuation->number,
        .second_rsi = continuation->second[1], .second_rdx = continuation->second[2],
        .rdi = r->rdi, .rsi = r->rsi, .rdx = r->rdx, .r10 = r->r10, .r8 = r->r8, .r9 = r->r9,
        .rip = r->rip, .flags = r->eflags, .rsp = r->rsp, .orig_rax = r->orig_rax};
    /* clang-format on */
    cpu_jump(registers, code + offset_of(spare_after_call), block);
    cpu_replace_syscall(registers, continuation->number, continuation->first);
    return process_write(process, block, &contents, sizeof contents);
}

bool cpu_leave_continuation(cpu_registers *registers, const struct process *process, uint64_t code, uint64_t *done)
{
    struct continuation_block block;
    if (registers->rip != code + offset_of(spare_after_call) || cpu_syscall_number(registers) < 0 ||
        !process_read(process, registers->rsp, &block, sizeof block))
        return false;
    cpu_jump(registers, block.rip, block.rsp);
    cpu_replace_syscall(registers, (long)block.orig_rax,
                        (const uint64_t[]){block.rdi, block.rsi, block.rdx, block.r10, block.r8, block.r9});
    registers->eflags = block.flags;
    *done = block.done;
    return true;
}
