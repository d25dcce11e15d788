#include "attach/write/address_writer.h"

#include "attach/base/index.h"
#include "track/format/trace_lines.h"

#include <stdlib.h>

struct written_string {
    uint64_t number;
    const struct located_module *module; /* If the string is a path: what its latest #B line described. */
    const char *loss;                    /* And what its latest warning said. */
};

struct address_writer {
    struct fd_writer *out;
    struct index string_index;
    ARRAY(struct written_string) strings;
};

struct address_writer *address_writer_create(struct fd_writer *out)
{
    struct address_writer *writer = xcalloc(1, sizeof *writer);
    writer->out = out;
    return writer;
}

void address_writer_destroy(struct address_writer *writer)
{
    index_deinit(&writer->string_index);
    free(writer->strings.items);
    free(writer);
}

/* Defines the string if it is new. The result is valid until the next call. */
static struct written_string *intern(struct address_writer *writer, const char *text)
{
    uint32_t place;
    if (index_add(&writer->string_index, key_of_text(text), &place)) {
        ARRAY_PUSH(&writer->strings, (struct written_string){.number = (uint64_t)place + 1});
        trace_write_string(writer->out, TAG_STRING, text);
    }
    return &writer->strings.items[place];
}

static uint64_t number_of(struct address_writer *writer, const char *text)
{
    return text && *text ? intern(writer, text)->number : 0;
}

static uint64_t describe_module(struct address_writer *writer, const struct located_module *located)
{
    const struct module *module = &located->module;
    if (!module->path[0])
        return 0;
    struct written_string *path = intern(writer, module->path);
    if (path->module != located)
        trace_write_module_place(writer->out, path->number, module);
    path->module = located;
    return path->number;
}

static void warn_of_lost_names(struct address_writer *writer, const struct located_module *located)
{
    const char *loss = symbol_file_loss(located->symbols);
    struct written_string *path = loss && located->module.path[0] ? intern(writer, located->module.path) : NULL;
    if (!path || path->loss == loss)
        return;
    path->loss = loss;
    char *text = xasprintf(SYMBOL_LOSS_FORMAT, located->module.path, loss);
    trace_write_warning(writer->out, WARNING_NAMES, text);
    free(text);
}

void address_writer_define(struct address_writer *writer, struct code_address address)
{
    if (frame_tag_of(address.ip) == FRAME_CUT) {
        trace_write_address(writer->out, 0, 0, &(struct frame_fields){.function = number_of(writer, STACK_CUT_NAME)},
                            1);
        return;
    }
    struct symbol_frame frames[MAX_FRAMES_PER_ADDRESS];
    struct frame_fields fields[MAX_FRAMES_PER_ADDRESS];
    uint64_t module = 0;
    size_t count = 0;
    if (address.module) {
        module = describe_module(writer, address.module);
        count = symbol_file_lookup(address.module->symbols, address.ip - address.module->module.layout.bias, frames,
                                   LENGTH_OF(frames));
        warn_of_lost_names(writer, address.module);
    }
    for (size_t i = 0; i < count; i++) {
        fields[i].function = number_of(writer, frames[i].function);
        fields[i].file = number_of(writer, frames[i].file);
        fields[i].line = frames[i].line;
    }
    trace_write_address(writer->out, address.ip, module, fields, count);
}
