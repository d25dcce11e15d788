/* Writes the lines that name a profile's addresses. Looking names up can be slow, so this runs on the scribe's thread.
 */
#pragma once

#include "attach/symbols/symbols.h"
#include "track/fd_writer.h"
#include "track/module.h"

/* Never changes once it is made. */
struct located_module {
    struct module module;
    struct symbol_file *symbols; /* NULL in a raw trace. */
};

struct code_address {
    uint64_t ip;
    const struct located_module *module; /* Or NULL. */
};

struct namer *namer_create(struct fd_writer *out);
void namer_destroy(struct namer *namer);

/* Defines the trace's next address. */
void namer_define(struct namer *namer, struct code_address address);
