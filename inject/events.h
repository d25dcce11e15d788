/* Writes events to the calling thread's buffer. Publish a release before it happens, and an allocation after. */
#pragma once

#include "track/base/system.h"
#include "track/format/call.h"

/* The caller's registers come one by one, so that they stay in registers. */
void event_allocate(uintptr_t block, size_t size, enum call call, uintptr_t ip, uintptr_t sp, uintptr_t fp);
void event_free(uintptr_t block, enum call call);

/* For a block that has used up the thread's distance to its next sample, or finds that there is none yet. */
void event_sample(uintptr_t block, size_t size, enum call call, uintptr_t ip, uintptr_t sp, uintptr_t fp);

/* Around a call that may release a block (with a length of 0) or a mapping. The first says whether it was recorded. */
bool event_begin_release(uintptr_t address, size_t length, enum call call);
void event_end_release(uintptr_t address, enum call call, bool released);

void event_map(uintptr_t address, size_t length, uint32_t protection, uint32_t flags, enum call call,
               struct registers caller);
void event_mark(const char *label);
