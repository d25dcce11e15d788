/* The functions that stand in for the hooked ones, by shape. None holds anything while the real function runs. */
#pragma once

#include "inject/functions.h"

extern void *const recording_hooks[SHAPE_COUNT];
extern void *const sampling_hooks[SHAPE_COUNT];

/* Only those that notice a sandbox. */
extern void *const sandbox_hooks[SHAPE_COUNT];
