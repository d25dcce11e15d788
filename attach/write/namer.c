#include "attach/write/namer.h"

#include "attach/base/memory.h"
#include "track/trace_lines.h"

#include <stdlib.h>
#include <uthash.h>

struct string {
    uint64_t number;
    const struct located_module *module; /* That the latest #B line for this path described. */
    const char *loss;                    /* That the latest warning for this path gave. */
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
        trace_write_string(namer->out, TAG_STRING, text);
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
        trace_write_module_place(namer->out, path->number, module);
    path->module = located;
    return path->number;
}

static void warn_of_lost_names(struct namer *namer, const struct located_module *located)
{
    const char *loss = symbol_file_loss(located->symbols);
    struct string *path = loss && located->module.path[0] ? intern(namer, located->module.path) : NULL;
    if (!path || path->loss == loss)
        return;
    path->loss = loss;
    char *text = xasprintf(SYMBOL_LOSS_FORMAT, located->module.path, loss);
    trace_write_warning(namer->out, WARNING_NAMES, text);
    free(text);
}

void namer_define(struct namer *namer, struct code_address address)
{
    if (frame_tag_of(address.ip) == FRAME_CUT) {
        trace_write_address(namer->out, 0, 0, &(struct frame_fields){.function = number_of(namer, STACK_CUT_NAME)}, 1);
        return;
    }
    struct symbol_frame frames[MAX_FRAMES_PER_ADDRESS];
    struct frame_fields fields[MAX_FRAMES_PER_ADDRESS];
    uint64_t module = 0;
    size_t count = 0;
    if (address.module) {
        module = describe_module(namer, address.module);
        count = symbol_file_lookup(address.module->symbols, address.ip - address.module->module.layout.bias, frames,
                                   LENGTH_OF(frames));
        warn_of_lost_names(namer, address.module);
    }
    for (size_t i = 0; i < count; i++) {
        fields[i].function = number_of(namer, frames[i].function);
        fields[i].file = number_of(namer, frames[i].file);
        fields[i].line = frames[i].line;
    }
    trace_write_address(namer->out, address.ip, module, fields, count);
}
