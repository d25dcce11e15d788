/* The code that slots point to. Stub N jumps to the entry of binding N, and passes that binding as a sixth argument. */
#pragma once

#define MAX_BINDINGS 1024
#define BINDING_SIZE 32
#define BINDING_REAL_OFFSET 8
#define STUB_SIZE 16

/* The first stubs pass no binding: each is for a function that has six arguments of its own. */
#define PLAIN_STUBS 3

#ifndef __ASSEMBLER__
#pragma GCC visibility push(hidden)

extern const char stubs[MAX_BINDINGS][STUB_SIZE];

/* An entry that calls patch_new_objects() and then jumps to the real function, which so sees the real caller. */
void patch_then_jump(void);

#pragma GCC visibility pop
#endif
