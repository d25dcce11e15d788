/* Writes the lines that name a profile's addresses. That can be slow, so it runs on the output thread. */
#pragma once

#include "attach/symbols/symbols.h"
#include "track/base/module.h"
#include "track/format/fd_writer.h"

/* Never changes once it is made. */
struct located_module {
    struct module module;
    struct symbol_file *symbols; /* NULL in a raw trace. */
};

struct code_address {
    uint64_t ip;
    const struct located_module *module; /* Or NULL. */
};

struct address_writer *address_writer_create(struct fd_writer *out);
void address_writer_destroy(struct address_writer *writer);

/* Defines the trace's next address. */
void address_writer_define(struct address_writer *writer, struct code_address address);
