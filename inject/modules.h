/* The loaded modules that the unwinder and the recorder know of. None of this takes a lock of the loader's. */
#pragma once

#include "inject/objects.h"
#include "track/base/module.h"
#include "track/target/buffer.h"

extern _Atomic uint32_t unannounced_modules __attribute__((visibility("hidden")));

/* These two need process_lock(). */
void modules_forget_all(void);
void modules_announce_again(void);

/* Adds an object whose slots have been dealt with. */
void modules_add_hooked(const struct linked_object *object);
bool modules_is_hooked(const struct link_map *map);
bool modules_are_all_hooked(void);

/* Also finds modules that are still being loaded. */
const struct module_layout *modules_find(uintptr_t address);

/* Call before the loader frees a block, which is how a module that has been unloaded ends. */
void modules_notice_loader_free(const void *block);

/* Sends the new modules. If told to, waits a moment for the recorder to open their files, which may soon be gone. */
void modules_announce(struct buffer *buffer, bool wait);
