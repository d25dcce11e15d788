# So many symbols that searching them for allocators takes a while.
    .macro one_function
    .type function\@, @function
function\@:
    ret
    .endm
    .rept 400000
    one_function
    .endr
    .section .note.GNU-stack, "", @progbits
