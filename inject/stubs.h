/* The code that slots point to. Stub N jumps to the entry of binding N, and passes that binding as a sixth argument. */
#pragma once

#define MAX_BINDINGS 1024
#define BINDING_SIZE 64
#define BINDING_REAL_OFFSET 8
#define BINDING_CODE_OFFSET 16
#define STUB_SIZE 16

/* The first stubs pass no binding: each is for a function that has six arguments of its own, or more. */
#define PLAIN_STUBS 5
#define SYSCALL_STUB 3
#define CLONE_STUB 4

#ifndef __ASSEMBLER__
#pragma GCC visibility push(hidden)

extern const char stubs[MAX_BINDINGS][STUB_SIZE];

#pragma GCC visibility pop
#endif
