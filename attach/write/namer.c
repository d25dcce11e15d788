#include "attach/write/namer.h"

#include "attach/base/memory.h"
#include "track/unwind.h"

#include <stdlib.h>
#include <uthash.h>

struct string {
    uint64_t number;
    const struct located_module *module; /* That the latest #B line for this path described. */
    UT_hash_handle hh;
};

struct namer {
    struct fd_writer *out;
    struct string *strings;
};

struct namer *namer_create(struct fd_writer *out)
{
    struct namer *namer = xcalloc(1, sizeof *namer);
    namer->out = out;
    return namer;
}

void namer_destroy(struct namer *namer)
{
    struct string *string = namer->strings;
    HASH_CLEAR(hh, namer->strings);
    for (struct string *next; string; string = next) {
        next = string->hh.next;
        free(string);
    }
    free(namer);
}

/* The text outlives the namer. */
static struct string *intern(struct namer *namer, const char *text)
{
    struct string *string;
    unsigned length = (unsigned)strlen(text);
    HASH_FIND(hh, namer->strings, text, length, string);
    if (!string) {
        string = xcalloc(1, sizeof *string);
        HASH_ADD_KEYPTR(hh, namer->strings, text, length, string);
        string->number = HASH_COUNT(namer->strings);
        fd_writer_line(namer->out, "s %S", text);
    }
    return string;
}

static uint64_t number_of(struct namer *namer, const char *text)
{
    return text && *text ? intern(namer, text)->number : 0;
}

static uint64_t describe_module(struct namer *namer, const struct located_module *located)
{
    const struct module *module = &located->module;
    if (!module->path[0])
        return 0;
    struct string *path = intern(namer, module->path);
    if (path->module != located)
        fd_writer_line(namer->out, module->build_id_size ? "#B %x %x %b" : "#B %x %x", path->number,
                       module->layout.bias, module->build_id, (size_t)module->build_id_size);
    path->module = located;
    return path->number;
}

void namer_define(struct namer *namer, struct code_address address)
{
    if (address.ip == CUT_STACK_IP - 1) {
        fd_writer_line(namer->out, "i 0 0 %x", number_of(namer, "[stack cut]"));
        return;
    }
    struct symbol_frame frames[SYMBOL_MAX_FRAMES];
    char fields[LENGTH_OF(frames) * 3 * 17 + 8], *end = fields;
    uint64_t module = 0;
    size_t count = 0;
    if (address.module) {
        module = describe_module(namer, address.module);
        count = symbol_file_lookup(address.module->symbols, address.ip - address.module->module.layout.bias, frames,
                                   LENGTH_OF(frames));
    }
    for (size_t i = 0; i < count; i++) {
        end = put_field(end, number_of(namer, frames[i].function));
        if (frames[i].file || count > 1)
            end = put_field(put_field(end, number_of(namer, frames[i].file)), frames[i].line);
    }
    *end = '\0';
    fd_writer_line(namer->out, "i %x %x%s", address.ip, module, fields);
}
