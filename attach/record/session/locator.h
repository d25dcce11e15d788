/* Finds the files behind a process's modules. It believes the kernel, not the process, about what they are. */
#pragma once

#include "attach/process/maps.h"
#include "attach/write/address_writer.h"

struct locator {
    const struct process *process;
    struct symbol_cache *symbols;           /* NULL if no names are wanted. */
    ARRAY(struct located_module *) modules; /* The latest last. */
    struct maps maps;
    bool has_maps;
};

void locator_deinit(struct locator *locator);

/* Corrects the module's path, and opens its file while it is still mapped. */
void locator_add(struct locator *locator, struct module *module);

/* For when the process has had time to map something else. */
void locator_forget_maps(struct locator *locator);

const struct located_module *locator_find(const struct locator *locator, uint64_t address);
