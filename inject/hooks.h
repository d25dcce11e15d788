/* The functions that stand in for the hooked ones, by shape. None holds anything while the real function runs. */
#pragma once

#include "inject/bindings.h"

extern void *const recording_hooks[SHAPE_COUNT];
extern void *const sampling_hooks[SHAPE_COUNT];

/* Does what the hook of an allocator's function or a mapping call does, for a caller that is not the direct one. */
uintptr_t hook_for_caller(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e,
                          const struct binding *binding, struct registers caller);

/* Only those that notice a sandbox. */
extern void *const sandbox_hooks[SHAPE_COUNT];
