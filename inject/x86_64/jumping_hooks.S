#include "inject/stubs.h"
#include "inject/x86_64/functions.inc"

#include <sys/syscall.h>

#define REAL_OF(stub) bindings + stub * BINDING_SIZE + BINDING_REAL_OFFSET(%rip)

    .text

begin_function hook_lookup
    /* r9 is pushed twice to align the stack. */
    .irp register, rdi, rsi, rdx, r9, r9
    push %\register
    .cfi_adjust_cfa_offset 8
    .endr
    call patch_new_objects
    .irp register, r9, r9, rdx, rsi, rdi
    pop %\register
    .cfi_adjust_cfa_offset -8
    .endr
    jmp *BINDING_REAL_OFFSET(%r9)
end_function hook_lookup

begin_function hook_vfork
    movb $1, process_may_share_memory(%rip)
    jmp *BINDING_REAL_OFFSET(%r9)
end_function hook_vfork

begin_function hook_clone
    movb $1, process_may_share_memory(%rip)
    jmp *REAL_OF(CLONE_STUB)
end_function hook_clone

begin_function hook_syscall
    cmp $(SYS_prctl), %edi
    je sandbox_make_syscall
    cmp $(SYS_seccomp), %edi
    je sandbox_make_syscall
    jmp *REAL_OF(SYSCALL_STUB)
end_function hook_syscall

    .section .note.GNU-stack, "", @progbits
