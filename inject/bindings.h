/*
 * A binding joins one definition of a hooked function to a stub, so that a call always ends in the definition that its
 * slot was bound to. Bindings last for ever: the program may have copied a stub's address.
 */
#pragma once

#include "inject/functions.h"
#include "inject/stubs.h"
#include "track/base/system.h"

/* A hooked function takes up to five integers or pointers, or has a plain stub, and returns one or nothing. */
typedef uintptr_t real_function(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

struct binding {
    _Alignas(BINDING_SIZE) void *_Atomic entry; /* The hook, or the real function while nothing is recorded. */
    real_function *real;
    const struct hooked_function *function;
    uint8_t call;
};

enum { MAX_ALLOCATORS = 16 };

#pragma GCC visibility push(hidden)

/* stubs.S reserves the room for them. */
extern struct binding bindings[MAX_BINDINGS];

/* This library, then the allocators other than libc. */
extern struct allocator_code {
    _Atomic size_t count;
    struct allocator_range {
        _Atomic uintptr_t start, size;
    } ranges[MAX_ALLOCATORS];
} allocator_code;

#pragma GCC visibility pop

/* PLAIN_STUBS if the shape has no plain stub. */
static inline size_t plain_stub_index(enum hook_shape shape)
{
    switch (shape) {
    case SHAPE_REALLOCATE_SIX:
    case SHAPE_MMAP:
    case SHAPE_MMAP64:
        return (size_t)shape - SHAPE_REALLOCATE_SIX;
    case SHAPE_SYSCALL:
        return SYSCALL_STUB;
    case SHAPE_CLONE:
        return CLONE_STUB;
    default:
        return PLAIN_STUBS;
    }
}

/* A call from an allocator's own code is part of serving a call that has been recorded, so it is not counted again. */
ALWAYS_INLINE bool is_allocator_code(uintptr_t address)
{
    const struct allocator_range *range = allocator_code.ranges;
    for (size_t count = allocator_code.count; count--; range++)
        if (UNLIKELY(address - range->start < range->size))
            return true;
    return false;
}

bool allocator_code_add(uintptr_t start, uintptr_t end);
void allocator_code_remove(uintptr_t start);

/* Finds or makes the binding. Returns NULL when there is no stub left. */
struct binding *binding_for(const struct hooked_function *function, uintptr_t real);

/* These return NULL when there is none. Without a name, any will do. */
struct binding *binding_find(const char *name, uintptr_t real);
struct binding *binding_of_stub(uintptr_t address);
bool binding_exists_for(const char *name);

uintptr_t binding_stub(const struct binding *binding);

/* Points all bindings at the hooks for their shapes, or straight at the real functions where there is none. */
void bindings_route(void *const hooks[SHAPE_COUNT]);
