/* The library's part in hooking entries, which track/channel/entry_plan.h describes. This needs the load lock. */
#pragma once

#include "inject/objects.h"
#include "track/channel/entry_plan.h"

enum wide_stores { NO_WIDE_STORES, WIDE_STORES_BY_LIBRARY, WIDE_STORES_BY_COMMAND };

/* Takes what it can of the plan. Until the bindings are routed, calls pass straight through the pads. */
void entry_hooks_prepare(const struct entry_plan *plan, enum wide_stores wide_stores);
void entry_hooks_undo_wide_stores(void);

/* The patch that is in place in a function, or NULL. */
const struct entry_patch *entry_hooks_find(uintptr_t definition);

/* Whether enclosures tell the allocator in this object from its other code. */
bool entry_hooks_enclose(const struct linked_object *object);

/* libc's allocator calls its own entries, which no slot shows. */
void entry_hooks_add_libc_allocator(void);
