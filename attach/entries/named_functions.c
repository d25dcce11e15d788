#include "attach/entries/named_functions.h"

#include "attach/base/units.h"
#include "attach/symbols/readable_names.h"
#include "track/channel/entry_plan.h"

#include <ctype.h>
#include <stdlib.h>

static const char *option_of(bool frees)
{
    return frees ? NAMED_POOL_FREE : NAMED_POOL_ALLOCATE;
}

/* These two leave the name NULL if they fail. */
static void parse_argument(struct named_function *function, const char *text, struct error *error)
{
    /* Two colons belong to a name of C++ or Rust. */
    const char *colon = strrchr(text, ':');
    if (colon && colon > text && colon[-1] == ':')
        colon = NULL;
    uint64_t argument = 1;
    if (colon == text ||
        (colon && (!units_parse_count(colon + 1, &argument) || argument - 1 >= CPU_ARGUMENT_REGISTERS))) {
        error_set(error, "%s needs FUNCTION or FUNCTION:N with an N from 1 to %d, not '%s'", option_of(function->frees),
                  CPU_ARGUMENT_REGISTERS, text);
        error_set_remedy(error, "N is the argument that holds the %s; a method's object is its first",
                         function->frees ? "block" : "size");
        return;
    }
    function->argument = (uint8_t)argument;
    function->name = xasprintf("%.*s", (int)(colon ? (size_t)(colon - text) : strlen(text)), text);
}

static void parse_fixed_size(struct named_function *function, const char *text, struct error *error)
{
    const char *sign = strrchr(text, '=');
    uint64_t size;
    if (function->frees || sign == text || !units_parse_size(sign + 1, &size) || size - 1 >= UINT32_MAX) {
        error_set(error, "'%s' is no FUNCTION=SIZE, which only %s takes, with a size above 0 and below 4 GiB", text,
                  NAMED_POOL_ALLOCATE);
        return;
    }
    function->fixed_size = (uint32_t)size;
    function->name = xasprintf("%.*s", (int)(sign - text), text);
}

bool named_function_parse(named_function_list *list, const char *text, bool frees, struct error *error)
{
    struct named_function function = {.argument = 1, .frees = frees};
    if (strchr(text, '='))
        parse_fixed_size(&function, text, error);
    else
        parse_argument(&function, text, error);
    if (!function.name)
        return false;
    for (size_t i = 0; i < list->count; i++) {
        const struct named_function *other = &list->items[i];
        if (strcmp(other->name, function.name) == 0 && (other->frees != frees || other->argument != function.argument ||
                                                        other->fixed_size != function.fixed_size)) {
            error_set(error, "%s is named twice, in different ways", function.name);
            free(function.name);
            return false;
        }
    }
    ARRAY_PUSH(list, function);
    return true;
}

/* Demangling is slow, so a symbol must first hold the name's first word. */
static bool may_be_mangled_form(const char *symbol, const char *name)
{
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) || name[length] == '_')
        length++;
    return name_is_mangled(symbol) && (strncmp(name, "std::", 5) == 0 || memmem(symbol, strlen(symbol), name, length));
}

/* A name of C++ may be given with or without its parameters. A template's has its result's type before it. */
static bool is_form_of(struct readable_names *names, const char *symbol, const char *name)
{
    size_t length = strlen(name);
    if (strncmp(symbol, name, length) == 0 && strchr(".@", symbol[length]))
        return true;
    const char *readable = may_be_mangled_form(symbol, name) ? readable_names_function(names, symbol) : "";
    const char *found = strstr(readable, name), *parameters = strchr(readable, '(');
    return found && strchr("(", found[length]) &&
           (found == readable || (found[-1] == ' ' && (!parameters || found < parameters)) ||
            strncmp(readable, "(anonymous namespace)::", (size_t)(found - readable)) == 0) &&
           !strstr(found + length, ")::");
}

static bool is_named_exactly(const named_function_list *named, const char *symbol)
{
    for (size_t i = 0; i < named->count; i++)
        if (strcmp(named->items[i].name, symbol) == 0)
            return true;
    return false;
}

static void add_function(struct inventory *inventory, const struct module_symbols *symbols,
                         const struct named_function *named, const struct function_symbol *symbol)
{
    const struct hooked_function *function = hooked_functions;
    while (strcmp(function->name, option_of(named->frees)) != 0)
        function++;
    if (inventory_find(inventory, symbol->address))
        return;
    size_t allocator = inventory_add_allocator(inventory, xasprintf("%s %s", option_of(named->frees), named->name),
                                               symbols->module->path);
    inventory_add_function(inventory,
                           (struct entry_function){.address = symbol->address,
                                                   .size = symbol->size,
                                                   .function = function,
                                                   .argument = named->argument,
                                                   .fixed_size = named->fixed_size,
                                                   .flags = ENTRY_ENCLOSES | ENTRY_KEEPS_REGISTERS,
                                                   .allocator = allocator,
                                                   .is_unknown = true},
                           named->name, strlen(named->name));
}

void named_functions_add(struct inventory *inventory, const struct module_symbols *symbols,
                         const named_function_list *named, bool *is_found)
{
    struct readable_names names = {0};
    struct function_symbol symbol;
    for (int next = 0; named->count && module_symbols_next(symbols, &next, &symbol);) {
        for (size_t i = 0; i < named->count && symbol.is_defined; i++) {
            const struct named_function *function = &named->items[i];
            if (!is_form_of(&names, symbol.name, function->name))
                continue;
            size_t length;
            enum symbol_part part = symbol_part_of(symbol.name, &length);
            is_found[i] |= part != SYMBOL_COLD_PART;
            if (part == SYMBOL_WHOLE || (part != SYMBOL_COLD_PART && strcmp(symbol.name, function->name) == 0))
                add_function(inventory, symbols, function, &symbol);
            else if (part != SYMBOL_COLD_PART && !is_named_exactly(named, symbol.name))
                inventory_keep_first(&inventory->misnamed,
                                     xasprintf("the compiler has made %.200s from %.200s, and calls to that would go "
                                               "unseen; name it as well, with the argument that it has there",
                                               symbol.name, function->name));
        }
    }
    readable_names_deinit(&names);
}
