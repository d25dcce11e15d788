#include "inject/stubs.h"

    .text
    .balign STUB_SIZE
    .globl stubs
    .hidden stubs
    .type stubs, @function
stubs:
    .cfi_startproc
    .set offset, 0
    .rept MAX_BINDINGS
    endbr64
    .if offset < PLAIN_STUBS * BINDING_SIZE
    jmp *bindings + offset(%rip)
    .else
    lea bindings + offset(%rip), %r9
    jmp *(%r9)
    .endif
    .balign STUB_SIZE
    .set offset, offset + BINDING_SIZE
    .endr
    .cfi_endproc
    .size stubs, . - stubs

    .globl patch_then_jump
    .hidden patch_then_jump
    .type patch_then_jump, @function
patch_then_jump:
    .cfi_startproc
    endbr64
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
    .cfi_endproc
    .size patch_then_jump, . - patch_then_jump

    .section .note.GNU-stack, "", @progbits
