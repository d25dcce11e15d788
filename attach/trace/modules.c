#include "attach/trace/modules.h"

#include "attach/symbols/symbols.h"
#include "attach/trace/fields.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_MODULES = 16384, MAX_BUILD_ID = 64 };

void modules_deinit(struct module_state *modules)
{
    free(modules->loaded.items);
    free(modules->addresses.items);
    free(modules->latest_lists.items);
    index_deinit(&modules->loss_index);
    index_deinit(&modules->line_index);
    index_deinit(&modules->build_index);
    index_deinit(&modules->segment_index);
    index_deinit(&modules->ip_index);
}

bool modules_parse_executable(struct reader *reader)
{
    const char *path = field_string(reader, true);
    reader->modules.executable = catalog_add_string(reader->trace.catalog, path);
    return path != NULL;
}

static bool parse_segment(struct reader *reader, struct loaded_module *module)
{
    uint64_t offset, size;
    uint32_t number;
    if (!field_number(reader, "segment address", UINT64_MAX, &offset) ||
        !field_number(reader, "segment size", UINT64_MAX, &size))
        return false;
    struct segment segment = {module->path, module->bias + offset, module->bias + offset + size, offset};
    module->start = segment.start < module->start ? segment.start : module->start;
    module->end = segment.end > module->end ? segment.end : module->end;
    if (index_add(&reader->modules.segment_index, hash_combine(segment.start, segment.path), &number)) {
        ARRAY_PUSH(&reader->trace.segments, segment);
        reader->cost += sizeof segment;
    }
    return true;
}

/* heaptrack lists all modules anew whenever one is loaded, and our first release did when one replaced another. */
static bool was_in_earlier_list(struct module_state *modules, const struct loaded_module *module)
{
    uint32_t number;
    if (index_add(&modules->line_index, hash_combine(module->bias, module->path), &number))
        ARRAY_PUSH(&modules->latest_lists, modules->list);
    bool was_listed = modules->latest_lists.items[number] != modules->list;
    modules->latest_lists.items[number] = modules->list;
    return was_listed;
}

/* Moves what the present line is about to cost to the account of repeated lists. `fields` is what follows its tag. */
static bool count_as_relisted(struct reader *reader, const char *tag, const char *fields)
{
    uint64_t cost = COST_PER_LINE + strlen(tag) + (uint64_t)((const char *)rawmemchr(fields, '\n') + 1 - fields);
    reader->cost -= cost;
    reader->relisted_bytes += cost;
    return reader->relisted_bytes <= FREE_COST + RELISTED_PER_STORED_BYTE * reader->stored_bytes ||
           reader_reject_as_bomb(reader);
}

bool modules_parse_module(struct reader *reader)
{
    const char *fields = reader->at;
    struct module_state *modules = &reader->modules;
    const char *name = field_string(reader, false);
    if (!name)
        return false;
    modules->generation++;
    if (strcmp(name, MODULE_NAME_FORGET_ALL) == 0) {
        modules->loaded.count = 0;
        modules->list++;
        return true;
    }
    struct loaded_module module = {.path = modules->executable, .start = UINT64_MAX};
    if (strcmp(name, MODULE_NAME_EXECUTABLE) != 0)
        module.path = catalog_add_string(reader->trace.catalog, name);
    if (!field_number(reader, "load bias", UINT64_MAX, &module.bias))
        return false;
    while (field_is_next(reader))
        if (!parse_segment(reader, &module))
            return false;
    ARRAY_PUSH(&modules->loaded, module);
    modules->is_relisted = was_in_earlier_list(modules, &module);
    if (modules->is_relisted && !count_as_relisted(reader, TAG_MODULE, fields))
        return false;
    return modules->loaded.count <= MAX_MODULES ||
           error_set(reader->error, "more than %d modules are loaded at once", MAX_MODULES);
}

bool modules_parse_build_id(struct reader *reader)
{
    if (!reader->modules.loaded.count)
        return error_set(reader->error, "a build id must follow its module");
    struct loaded_module *module = &reader->modules.loaded.items[reader->modules.loaded.count - 1];
    const char *fields = reader->at;
    const char *digits = field_word(reader);
    size_t length = strlen(digits);
    if (length % 2 || length > (size_t)MAX_BUILD_ID * 2 || digits[strspn(digits, "0123456789abcdefABCDEF")])
        return error_set(reader->error, "'%.40s' is not a build id", digits);
    module->build_id = catalog_add_string(reader->trace.catalog, digits);
    uint32_t number;
    if (index_add(&reader->modules.build_index, (uint64_t)module->path << 32 | module->build_id, &number))
        reader_add_build_id(reader, module->path, digits);
    else if (reader->modules.is_relisted && !count_as_relisted(reader, TAG_BUILD_ID, fields))
        return false;
    reader->modules.is_relisted = false;
    return true;
}

static struct symbol_file *open_module(const struct reader *reader, const struct loaded_module *module)
{
    uint8_t build_id[MAX_BUILD_ID];
    struct symbol_source source = {
        .fd = -1,
        .root_fd = reader->options.sysroot_fd,
        .path = catalog_string(reader->trace.catalog, module->path),
        .build_id = build_id,
    };
    for (const char *digits = catalog_string(reader->trace.catalog, module->build_id); digits && *digits; digits += 2)
        build_id[source.build_id_size++] =
            (uint8_t)((hex_values[(uint8_t)digits[0]] - 1) << 4 | (hex_values[(uint8_t)digits[1]] - 1));
    return symbol_file_open(reader->options.symbols, &source);
}

static void warn_of_lost_names(struct reader *reader, const struct loaded_module *module)
{
    const char *loss = symbol_file_loss(module->file);
    uint32_t number;
    if (!loss || !index_add(&reader->modules.loss_index, hash_combine(key_of_text(loss), module->path), &number))
        return;
    char *text = xasprintf(SYMBOL_LOSS_FORMAT, catalog_string(reader->trace.catalog, module->path), loss);
    trace_facts_add_warning(&reader->trace.facts, reader->trace.catalog, WARNING_NAMES, text);
    free(text);
}

static uint32_t name_address(struct reader *reader, struct loaded_module *module, uint64_t ip)
{
    if (module->path && reader->options.symbols && !module->file)
        module->file = open_module(reader, module);
    uint32_t address = catalog_name_address(reader->trace.catalog, ip, module->path, module->bias, module->file);
    if (module->file)
        warn_of_lost_names(reader, module);
    return address;
}

static uint32_t find_address(struct reader *reader, uint64_t ip)
{
    struct module_state *modules = &reader->modules;
    uint32_t number;
    if (index_find(&modules->ip_index, hash_combine(modules->generation, ip), &number))
        return modules->addresses.items[number];

    struct loaded_module nowhere = {0}, *module = &nowhere;
    for (size_t i = 0; i < modules->loaded.count; i++)
        if (modules->loaded.items[i].start <= ip && ip < modules->loaded.items[i].end)
            module = &modules->loaded.items[i];
    /* The first key is forgotten whenever the modules change. This one, by the module that holds the address, saves
     * naming it again. */
    uint64_t place = hash_combine(hash_combine(module->bias, (uint64_t)module->path << 32 | module->build_id), ip);
    if (index_add(&modules->ip_index, ~place, &number))
        ARRAY_PUSH(&modules->addresses, name_address(reader, module, ip));
    uint32_t address = modules->addresses.items[number];
    if (index_add(&modules->ip_index, hash_combine(modules->generation, ip), &number))
        ARRAY_PUSH(&modules->addresses, address);
    return address;
}

bool modules_parse_node(struct reader *reader)
{
    uint64_t ip;
    uint32_t parent;
    if (!field_number(reader, "address", UINT64_MAX, &ip) || !field_node(reader, &parent))
        return false;
    catalog_add_node(reader->trace.catalog, find_address(reader, ip ? ip : CUT_STACK_WORD), parent);
    return true;
}
