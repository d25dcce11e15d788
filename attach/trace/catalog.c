#include "attach/trace/catalog.h"

#include "attach/symbols/symbols.h"

#include <stdlib.h>
#include <string.h>

void catalog_init(struct catalog *catalog)
{
    *catalog = (struct catalog){0};
    uint32_t none;
    index_add(&catalog->string_index, key_of_text(""), &none);
    ARRAY_PUSH(&catalog->strings, NULL);
    ARRAY_PUSH(&catalog->frames, (struct trace_frame){0});
    catalog_add_address(catalog, 0, 0);
    catalog_add_node(catalog, 0, 0);
}

void catalog_deinit(struct catalog *catalog)
{
    for (size_t i = 0; i < catalog->strings.count; i++)
        free(catalog->strings.items[i]);
    free(catalog->strings.items);
    free(catalog->frames.items);
    free(catalog->addresses.items);
    free(catalog->nodes.items);
    free(catalog->stacks.items);
    free(catalog->modules.items);

    index_deinit(&catalog->string_index);
    index_deinit(&catalog->stack_index);
}

uint32_t catalog_add_string(struct catalog *catalog, const char *text)
{
    uint32_t string = 0;
    if (text && index_add(&catalog->string_index, key_of_text(text), &string))
        ARRAY_PUSH(&catalog->strings, xstrdup(text));
    return string;
}

uint64_t frame_key(const struct trace_frame *frame)
{
    uint64_t key = hash_combine(frame->language, (uint64_t)frame->function << 32 | frame->file);
    key = hash_combine(key, (uint64_t)frame->module << 32 | frame->line);
    return frame->function ? key : hash_combine(key, frame->offset);
}

static bool is_operator_new(const char *function)
{
    static const char *const prefixes[] = {"operator new(", "operator new[](", "_Znwm", "_Znam"};
    for (size_t i = 0; function && i < LENGTH_OF(prefixes); i++)
        if (strncmp(function, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return function && (strcmp(function, "operator new") == 0 || strcmp(function, "operator new[]") == 0);
}

uint32_t catalog_add_address(struct catalog *catalog, uint64_t word, size_t first_frame)
{
    const struct trace_frame *outermost = &catalog->frames.items[catalog->frames.count - 1];
    struct address address = {
        .tag = frame_tag_of(word),
        .ip = frame_tag_of(word) == FRAME_CUT ? 0 : word,
        .first_frame = (uint32_t)first_frame,
        .frame_count = (uint32_t)(catalog->frames.count - first_frame),
        .is_operator_new =
            outermost->language == LANGUAGE_NATIVE && is_operator_new(catalog_string(catalog, outermost->function)),
    };
    for (size_t i = first_frame; i < catalog->frames.count; i++)
        address.key = hash_combine(address.key, frame_key(&catalog->frames.items[i]));
    ARRAY_PUSH(&catalog->addresses, address);
    return (uint32_t)catalog->addresses.count - 1;
}

uint32_t catalog_name_address(struct catalog *catalog, uint64_t word, uint32_t module, uint64_t bias,
                              struct symbol_file *symbols)
{
    struct symbol_frame found[SYMBOL_MAX_FRAMES];
    bool is_cut = frame_tag_of(word) == FRAME_CUT;
    size_t first_frame = catalog->frames.count;
    size_t count = symbols ? symbol_file_lookup(symbols, word - bias, found, LENGTH_OF(found)) : 0;
    if (count == 0)
        found[count++] = (struct symbol_frame){.function = is_cut ? STACK_CUT_NAME : NULL};
    for (size_t i = 0; i < count; i++) {
        struct trace_frame frame = {
            .function = catalog_add_string(catalog, found[i].function),
            .file = catalog_add_string(catalog, found[i].file),
            .module = module,
            .line = found[i].line,
            .offset = is_cut ? 0 : word - bias,
        };
        ARRAY_PUSH(&catalog->frames, frame);
    }
    return catalog_add_address(catalog, word, first_frame);
}

uint32_t catalog_add_node(struct catalog *catalog, uint32_t address, uint32_t parent)
{
    ARRAY_PUSH(&catalog->nodes, (struct stack_node){.address = address, .parent = parent});
    return (uint32_t)catalog->nodes.count - 1;
}

bool catalog_add_stack(struct catalog *catalog, uint32_t node, uint32_t *stack)
{
    struct stack_node *nodes = catalog->nodes.items;
    if (nodes[node].stack) {
        *stack = nodes[node].stack - 1;
        return true;
    }
    const struct address *addresses = catalog->addresses.items;
    uint32_t innermost = node;
    uint64_t key = 0;
    size_t depth = 0;
    for (uint32_t at = node; at; at = nodes[at].parent) {
        const struct address *address = &addresses[nodes[at].address];
        depth += address->frame_count;
        if (depth > CATALOG_MAX_DEPTH)
            return false;
        if (at == innermost && address->is_operator_new && nodes[at].parent)
            innermost = nodes[at].parent;
        else
            key = (key << 23 | key >> 41) * 5 + address->key; /* This is mixed already, so little will do. */
    }
    if (index_add(&catalog->stack_index, key, stack))
        ARRAY_PUSH(&catalog->stacks, innermost);
    nodes[node].stack = *stack + 1;
    return true;
}

void catalog_list_frames(const struct catalog *catalog, uint32_t stack, frame_list *frames)
{
    frames->count = 0;
    for (uint32_t node = catalog->stacks.items[stack]; node; node = catalog->nodes.items[node].parent) {
        const struct address *address = &catalog->addresses.items[catalog->nodes.items[node].address];
        for (uint32_t i = 0; i < address->frame_count; i++)
            ARRAY_PUSH(frames, address->first_frame + i);
    }
}
