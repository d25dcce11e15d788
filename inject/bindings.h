/*
 * A binding joins one definition of a hooked function to a stub, so that a call always ends in the definition that its
 * slot was bound to. Bindings last for ever: the program may have copied a stub's address.
 */
#pragma once

#include "inject/stubs.h"
#include "track/base/functions.h"
#include "track/channel/entry_plan.h"

/*
 * A hooked function takes up to five integers or pointers, or has a plain stub, and returns one or nothing. The sixth
 * argument is the binding, for enclosure_call().
 */
typedef uintptr_t real_function(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

struct binding {
    void *_Atomic entry; /* The hook, or the real function while nothing is recorded. */
    real_function *real; /* What a hook calls: `code`, or enclosure_call(). */
    uintptr_t code;      /* The definition, or the way into it that passes its entry hook by. */
    uintptr_t definition;
    const struct hooked_function *function;
    uint8_t call;
    bool may_be_jumped_to; /* A hook within `real` is silent even if ours has left no frame. */
    uint8_t argument;      /* For these two, see struct entry_patch. */
    uint32_t fixed_size;
    uint64_t unused[2];
};

enum { MAX_ALLOCATORS = 16 };

#pragma GCC visibility push(hidden)

/* stubs.S reserves the room for them. */
extern struct binding bindings[MAX_BINDINGS];

/* This library, the allocator within libc, and libraries that hold only an allocator. */
extern struct allocator_code {
    _Atomic size_t count;
    struct allocator_range {
        uintptr_t start, size; /* Hooks read them without a lock. The size is set last, and cleared first. */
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
    /* Few processes have more than three, and an empty one holds no address. */
    enum { USUAL_COUNT = 3 };
    const struct allocator_range *ranges = allocator_code.ranges;
#pragma GCC unroll 3
    for (size_t index = 0; index < USUAL_COUNT; index++)
        if (UNLIKELY(address - ranges[index].start < ranges[index].size))
            return true;
    for (size_t index = USUAL_COUNT; UNLIKELY(index < allocator_code.count); index++)
        if (UNLIKELY(address - ranges[index].start < ranges[index].size))
            return true;
    return false;
}

bool allocator_code_add(uintptr_t start, uintptr_t end);
void allocator_code_remove(uintptr_t start);
void allocator_code_clear(void);

/* These find or make a binding, and return NULL when there is no stub left. The second passes an entry hook by. */
struct binding *binding_for(const struct hooked_function *function, uintptr_t definition);
struct binding *binding_for_entry(const struct hooked_function *function, const struct entry_patch *patch);

/* These return NULL when there is none. Without a name, any will do. */
struct binding *binding_find(const char *name, uintptr_t definition);
struct binding *binding_of_stub(uintptr_t address);
bool binding_exists_for(const char *name);

uintptr_t binding_stub(const struct binding *binding);

/* Points all bindings at the hooks for their shapes, or straight at the real functions where there is none. */
void bindings_route(void *const hooks[SHAPE_COUNT]);
