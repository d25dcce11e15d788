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

    .bss
    .balign BINDING_SIZE
    .globl bindings
    .hidden bindings
    .type bindings, @object
bindings:
    .zero MAX_BINDINGS * BINDING_SIZE
    .size bindings, . - bindings

    .section .note.GNU-stack, "", @progbits
