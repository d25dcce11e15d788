#include "inject/register_keeping.h"
#include "inject/stubs.h"
#include "inject/x86_64/functions.inc"

/* In the order of struct kept_call. */
#define CALLER_SAVED rdi, rsi, rdx, rcx, r8, r9, rax, r10, r11
#define CALLER_SAVED_BYTES 72

.macro store_registers base
    .set offset, 0
    .irp register, CALLER_SAVED
    mov %\register, offset(\base)
    .set offset, offset + 8
    .endr
.endm

.macro load_registers base
    .set offset, 0
    .irp register, CALLER_SAVED
    mov offset(\base), %\register
    .set offset, offset + 8
    .endr
.endm

    .text

begin_function enclosure_call
    .cfi_personality 0x1b, enclosure_notice_unwinding /* A signed offset of four bytes. */
    mov current_enclosure@gottpoff(%rip), %rax
    pushq %fs:(%rax)
    .cfi_adjust_cfa_offset 8
    push %rsi
    .cfi_adjust_cfa_offset 8
    push %rdi
    .cfi_adjust_cfa_offset 8
    mov %rsp, %fs:(%rax)
    call *BINDING_CODE_OFFSET(%r9)
    hidden_label after_enclosure_call
    /* An enclosure that a longjmp has left may have been in this very place. */
    movq $0, -8(%rsp)
    mov current_enclosure@gottpoff(%rip), %rcx
    /* There is rarely an outer one. Storing a constant then keeps one call from waiting for the last. */
    movq $0, %fs:(%rcx)
    mov 16(%rsp), %rsi
    test %rsi, %rsi
    jnz 1f
    add $24, %rsp
    .cfi_adjust_cfa_offset -24
    ret
    .cfi_adjust_cfa_offset 24
1:
    mov %rsi, %fs:(%rcx)
    add $24, %rsp
    .cfi_adjust_cfa_offset -24
    ret
end_function enclosure_call

begin_function register_keeping_hook
    .cfi_def_cfa_offset 16
    /* A binding whose entry is its code records nothing. Signals leave the 128 bytes below the stack pointer alone. */
    mov %rax, -8(%rsp)
    mov %rcx, -16(%rsp)
    mov (%rsp), %rax
    mov BINDING_CODE_OFFSET(%rax), %rcx
    mov %rcx, -24(%rsp)
    cmp %rcx, (%rax)
    mov -8(%rsp), %rax
    mov -16(%rsp), %rcx
    jne 1f
.Lpass_on:
    add $8, %rsp
    .cfi_def_cfa_offset 8
    jmp *-32(%rsp)
1:
    .cfi_def_cfa_offset 16
    push %rbp
    .cfi_def_cfa_offset 24
    .cfi_offset %rbp, -24
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    sub $CALLER_SAVED_BYTES, %rsp
    store_registers %rsp
    mov %rsp, %rdi
    /* A caller need not align the stack for a function that it knows to call no other. */
    and $-16, %rsp
    call serve_kept_call
    lea -CALLER_SAVED_BYTES(%rbp), %rsp
    load_registers %rsp
    leave
    .cfi_def_cfa %rsp, 16
    .cfi_restore %rbp
    cmpq $0, (%rsp)
    jne 2f
    add $8, %rsp
    .cfi_def_cfa_offset 8
    ret
2:
    .cfi_def_cfa_offset 16
    mov %rax, -8(%rsp)
    mov (%rsp), %rax
    mov BINDING_CODE_OFFSET(%rax), %rax
    mov %rax, -24(%rsp)
    mov -8(%rsp), %rax
    jmp .Lpass_on
end_function register_keeping_hook

begin_function call_with_registers
    push %rbx
    .cfi_adjust_cfa_offset 8
    .cfi_offset %rbx, -16
    mov %rsi, %rbx
    /* Twice, to align the stack. */
    .rept 2
    push %rdi
    .cfi_adjust_cfa_offset 8
    .endr
    .set offset, COPIED_STACK_WORDS * 8
    .rept COPIED_STACK_WORDS
    .set offset, offset - 8
    pushq offset(%rdx)
    .cfi_adjust_cfa_offset 8
    .endr
    load_registers %rbx
    call *COPIED_STACK_WORDS * 8(%rsp)
    hidden_label after_call_with_registers
    store_registers %rbx
    add $COPIED_STACK_WORDS * 8 + 16, %rsp
    .cfi_def_cfa_offset 16
    pop %rbx
    .cfi_def_cfa_offset 8
    .cfi_restore %rbx
    ret
end_function call_with_registers

    .section .note.GNU-stack, "", @progbits
