.macro hidden_label name
    .globl \name
    .hidden \name
\name:
.endm

.macro begin_function name
    .balign 16
    .type \name, @function
    hidden_label \name
    .cfi_startproc
    endbr64
.endm

.macro end_function name
    .cfi_endproc
    .size \name, . - \name
.endm
