#include "attach/entries/module_allocator.h"

#include "attach/entries/blind_spots.h"
#include "attach/entries/cpu.h"
#include "attach/entries/inlining.h"
#include "attach/process/libc.h"
#include "track/channel/entry_plan.h"

#include <bsd/string.h>
#include <stdlib.h>
#include <sys/param.h>

enum { LONGEST_NAME = 96, FIRST_GLIB_WITHOUT_SLICES = 76 };

/* A function that has a row in the table. */
struct candidate {
    char name[LONGEST_NAME]; /* As the table would have it. */
    struct function_symbol symbol;
    const struct hooked_function *function;
};

struct search {
    struct inventory *inventory;
    const struct program *program;
    const struct module_symbols *symbols;
    const struct index *rows;
    struct module_contents *contents;
    ARRAY(struct candidate) candidates;
    char jemalloc_prefix[LONGEST_NAME];
    bool needs_break, has_jemalloc_names, has_googles_tcmalloc, has_default_rust_allocator;
};

struct index function_rows_create(void)
{
    struct index rows = {0};
    uint32_t row;
    for (size_t i = 0; i < hooked_function_count; i++)
        index_add(&rows, key_of_text(hooked_functions[i].name), &row);
    return rows;
}

static const struct hooked_function *find_row(const struct index *rows, const char *name)
{
    uint32_t row;
    return index_find(rows, key_of_text(name), &row) ? &hooked_functions[row] : NULL;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Fails for a name that no allocator has. Most names of a large program are long ones of C++ or Rust. */
static bool make_table_name(const char *symbol, char name[LONGEST_NAME])
{
    if (symbol[0] == '_' && symbol[1] == 'Z' && symbol[2] != 'n' && symbol[2] != 'd')
        return false;
    /* From Rust 1.88 on, its own functions are mangled as members of a crate of this name. */
    const char *in_crate = symbol[0] == '_' && symbol[1] == 'R' ? strstr(symbol, "___rustc") : NULL;
    if (in_crate && (in_crate = strstr(in_crate + 1, "___r")))
        symbol = in_crate + 1;
    size_t length;
    enum symbol_part part = symbol_part_of(symbol, &length);
    if ((part != SYMBOL_WHOLE && part != SYMBOL_REST) || length + sizeof ".part" > LONGEST_NAME)
        return false;
    *(char *)mempcpy(name, symbol, length) = '\0';
    if (part == SYMBOL_REST)
        strlcat(name, ".part", LONGEST_NAME);
    return true;
}

static void note_allocator(struct search *search, const char *name)
{
    static const char *const jemalloc_functions[] = {"mallocx", "rallocx", "sdallocx"};
    for (size_t i = 0; i < ALLOCATOR_COUNT; i++)
        for (const char *const *symbol = allocator_kinds[i].symbols; *symbol; symbol++)
            search->contents->has[i] |= strcmp(name, *symbol) == 0;
    search->has_googles_tcmalloc |= strcmp(name, "TCMallocInternalMalloc") == 0;
    /* jemalloc can be built with any prefix, or none. Its internal functions, and wrappers, have longer ones. */
    for (size_t i = 0, length = strlen(name); i < LENGTH_OF(jemalloc_functions); i++) {
        size_t prefix = length - strlen(jemalloc_functions[i]);
        if (prefix < length && strcmp(name + prefix, jemalloc_functions[i]) == 0 && !starts_with(name, "do_") &&
            (!search->has_jemalloc_names || prefix < strlen(search->jemalloc_prefix))) {
            strlcpy(search->jemalloc_prefix, name, prefix + 1);
            search->has_jemalloc_names = true;
        }
    }
}

/* Names alone can mislead, and a function that is hooked as another may lose an argument. */
static bool surely_holds(const struct search *search, const struct allocator_kind *kind)
{
    return kind->message && module_symbols_has_constant(search->symbols, kind->message);
}

/* It is all that link-time optimisation may leave of mimalloc's way in. */
static bool is_mimallocs_slow_path(const char *symbol)
{
    static const char name[] = "_mi_malloc_generic";
    size_t length;
    return symbol[0] == '_' && starts_with(symbol_identifier(symbol, &length), name) && length == strlen(name);
}

static bool ends_with(const char *text, size_t length, const char *end)
{
    return length >= strlen(end) && memcmp(text + length - strlen(end), end, strlen(end)) == 0;
}

static void collect_candidates(struct search *search)
{
    struct candidate candidate;
    for (int next = 0; module_symbols_next(search->symbols, &next, &candidate.symbol);) {
        if (candidate.symbol.is_defined && is_mimallocs_slow_path(candidate.symbol.name))
            search->contents->has[ALLOCATOR_MIMALLOC] = true;
        if (!make_table_name(candidate.symbol.name, candidate.name))
            continue;
        /* It is imported where the standard library is linked dynamically. */
        search->has_default_rust_allocator |= strcmp(candidate.name, "__rdl_alloc") == 0;
        if (!candidate.symbol.is_defined) {
            search->contents->imports_malloc |= strcmp(candidate.name, "malloc") == 0;
            search->contents->imports_madvise |= strcmp(candidate.name, "madvise") == 0;
            search->needs_break |= strcmp(candidate.name, "sbrk") == 0 || strcmp(candidate.name, "brk") == 0;
            continue;
        }
        candidate.function = find_row(search->rows, candidate.name);
        if (candidate.function)
            ARRAY_PUSH(&search->candidates, candidate);
        /* The names by which an allocator is known are all of these three sorts. */
        size_t length = strlen(candidate.name);
        if (candidate.function || ends_with(candidate.name, length, "alloc") ||
            ends_with(candidate.name, length, "allocx"))
            note_allocator(search, candidate.name);
    }
}

static int compare_rows(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    return (a->function > b->function) - (a->function < b->function);
}

static void collect_prefixed_candidates(struct search *search)
{
    const char *prefix = search->jemalloc_prefix;
    bool has_jemalloc = search->has_jemalloc_names && surely_holds(search, &allocator_kinds[ALLOCATOR_JEMALLOC]);
    struct candidate candidate;
    for (int next = 0; has_jemalloc && prefix[0] && module_symbols_next(search->symbols, &next, &candidate.symbol);) {
        if (!candidate.symbol.is_defined || !starts_with(candidate.symbol.name, prefix) ||
            !make_table_name(candidate.symbol.name, candidate.name) || find_row(search->rows, candidate.name))
            continue;
        char name[LONGEST_NAME + sizeof "je_"] = "je_";
        strlcat(name, candidate.name + strlen(prefix), sizeof name);
        candidate.function = find_row(search->rows, name);
        if (candidate.function)
            ARRAY_PUSH(&search->candidates, candidate);
    }
    search->contents->has[ALLOCATOR_JEMALLOC] |= has_jemalloc;
    /* Of several names for one function, the table's first is taken. */
    if (search->candidates.count)
        qsort(search->candidates.items, search->candidates.count, sizeof(struct candidate), compare_rows);
}

/* Any other name may well be that of a function with another purpose, unless the module replaces malloc. */
static bool is_vendors_name(const char *name)
{
    static const char *const prefixes[] = {"je_", "tc", "mi_", "scalable_"};
    for (size_t i = 0; i < LENGTH_OF(prefixes); i++)
        if (starts_with(name, prefixes[i]))
            return true;
    return strstr(name, "allocx");
}

static bool is_in_group(const struct search *search, const struct candidate *candidate, enum function_group group)
{
    const struct hooked_function *function = candidate->function;
    if (group != GROUP_STANDARD)
        return function->group == group;
    if (function->group > GROUP_RETURNS_PAIR || !shape_is_allocators(function->shape))
        return false;
    /* libc's other functions, such as strdup and reallocarray, only call its allocator. */
    if (search->symbols->module->role == ROLE_LIBC)
        return search->inventory->libc_allocator_start <= candidate->symbol.address &&
               candidate->symbol.address < search->inventory->libc_allocator_end;
    return search->contents->has[ALLOCATOR_MALLOC] || is_vendors_name(function->name);
}

/* The allocator whose own library this is, or NULL. */
static const struct allocator_kind *find_sole_allocator(const struct mapped_object *object)
{
    for (const struct allocator_kind *kind = allocator_kinds; kind < allocator_kinds + ALLOCATOR_COUNT; kind++)
        if (kind->library && starts_with(object->soname, kind->library))
            return kind;
    return NULL;
}

static bool has_own_malloc(const struct search *search)
{
    const struct program_module *module = search->symbols->module;
    const struct allocator_kind *kind = find_sole_allocator(&module->object);
    return module == search->program->libc ? !libc_malloc_may_forward(search->program) : kind && kind->has_own_malloc;
}

static void add_candidate(struct search *search, const struct candidate *candidate, struct entry_function function)
{
    function.function = candidate->function;
    function.address = candidate->symbol.address;
    function.size = candidate->symbol.size;
    function.has_slots &= !candidate->symbol.is_local;
    /* An internal function's arguments differ between releases. */
    bool is_internal = function.function->group == GROUP_INLINED && candidate->symbol.is_local;
    if (is_internal || function.function->group == GROUP_RETURNS_PAIR ||
        function.function->shape == SHAPE_REALLOCATE_SIX)
        function.flags |= ENTRY_KEEPS_REGISTERS;
    if (strcmp(candidate->name, "malloc") == 0 && has_own_malloc(search))
        function.flags |= ENTRY_NEVER_FORWARDS;
    /* These alone do not make the whole allocator run in enclosures. */
    if (function.function->group != GROUP_STANDARD || function.function->shape == SHAPE_COPY_STRING)
        function.flags &= (uint8_t)~ENTRY_SHARES_MODULE;
    /* mi_realpath has libc allocate, and frees that itself. */
    if (function.function->shape == SHAPE_COPY_STRING && function.function->block)
        function.flags |= ENTRY_ENCLOSES;
    inventory_add_function(search->inventory, function, candidate->name, strlen(candidate->name));
}

/* `model` has what its functions share. */
static void add_group(struct search *search, enum function_group group, struct entry_function model)
{
    for (size_t i = 0; i < search->candidates.count; i++) {
        const struct candidate *candidate = &search->candidates.items[i];
        if (is_in_group(search, candidate, group))
            add_candidate(search, candidate, model);
    }
}

static size_t add_allocator(const struct search *search, const char *name)
{
    return inventory_add_allocator(search->inventory, xstrdup(name), search->symbols->module->path);
}

static const struct function_symbol *find_candidate(const struct search *search, const char *name)
{
    for (size_t i = 0; i < search->candidates.count; i++)
        if (strcmp(search->candidates.items[i].name, name) == 0)
            return &search->candidates.items[i].symbol;
    return NULL;
}

/* Enclosures keep the allocator's own mappings out of the trace. */
static void add_libc(struct search *search, bool mappings)
{
    struct inventory *inventory = search->inventory;
    libc_find_allocator_code(&search->symbols->module->object, &inventory->libc_allocator_start,
                             &inventory->libc_allocator_end);
    struct entry_function model = {.flags = mappings ? ENTRY_ENCLOSES : 0,
                                   .allocator = add_allocator(search, "glibc's malloc"),
                                   .has_slots = true};
    add_group(search, GROUP_STANDARD, model);
    if (!mappings)
        return;
    model = (struct entry_function){
        .flags = ENTRY_KEEPS_REGISTERS, .allocator = add_allocator(search, "mapping calls"), .has_slots = true};
    for (size_t i = 0; i < search->candidates.count; i++)
        if (shape_is_mapping(search->candidates.items[i].function->shape))
            add_candidate(search, &search->candidates.items[i], model);
}

static const struct allocator_kind *find_hooked_kind(const struct module_contents *contents)
{
    for (size_t i = 0; i < ALLOCATOR_COUNT; i++)
        if (contents->has[i] && allocator_kinds[i].is_hooked)
            return &allocator_kinds[i];
    return NULL;
}

static bool exports_allocator(const struct mapped_object *object)
{
    for (const struct allocator_kind *kind = allocator_kinds; kind < allocator_kinds + ALLOCATOR_COUNT; kind++)
        if (kind->is_hooked && object_find_address(object, kind->symbols[0]))
            return true;
    return false;
}

/* A library may hold several, and choose among them as it runs. `first` is the first that it has. */
static char *name_allocators(const struct module_contents *contents, const struct allocator_kind *first)
{
    char *names = xstrdup(first == &allocator_kinds[ALLOCATOR_MALLOC] ? "a replacement of malloc" : first->name);
    for (size_t i = (size_t)(first - allocator_kinds) + 1; i < ALLOCATOR_MALLOC; i++) {
        if (contents->has[i] && allocator_kinds[i].is_hooked) {
            char *more = xasprintf("%s and %s", names, allocator_kinds[i].name);
            free(names);
            names = more;
        }
    }
    return names;
}

static void add_inlined_copies(struct search *search, const struct allocator_kind *kind, struct entry_function model)
{
    struct inlining inlining;
    inlining_init(&inlining, search->symbols, kind);
    if (kind == &allocator_kinds[ALLOCATOR_JEMALLOC] && inlining_has_unhooked_caller(&inlining, search->inventory))
        add_group(search, GROUP_INLINED, model);
    inlining_report(&inlining, search->inventory);
    inlining_deinit(&inlining);
}

static void add_known_allocator(struct search *search, const struct allocator_kind *kind)
{
    const struct program_module *module = search->symbols->module;
    bool is_alone = find_sole_allocator(&module->object);
    bool is_unknown = !is_alone && !search->has_googles_tcmalloc && !surely_holds(search, kind);
    struct entry_function model = {
        .flags =
            (uint8_t)((is_alone ? 0 : ENTRY_ENCLOSES | ENTRY_SHARES_MODULE) | (is_unknown ? ENTRY_KEEPS_REGISTERS : 0)),
        .allocator = inventory_add_allocator(search->inventory, name_allocators(search->contents, kind), module->path),
        .has_slots = module != search->program->executable && exports_allocator(&module->object),
        .is_unknown = is_unknown,
    };
    add_group(search, GROUP_STANDARD, model);
    search->contents->is_hooked = search->inventory->has_other_allocator = true;
    /* No sum: of several that replace malloc, only one is used. */
    search->inventory->set_up_bytes = MAX(search->inventory->set_up_bytes, kind->set_up_bytes);
    search->needs_break &= is_unknown;
    for (size_t i = 0; i < ALLOCATOR_COUNT && !is_alone; i++)
        if (search->contents->has[i] && allocator_kinds[i].slow_paths)
            add_inlined_copies(search, &allocator_kinds[i], model);
}

/* Such an allocator is best seen at malloc, which its inlined copies reach too, with the same addresses. */
static bool rust_frees_each_block_in_libc(const struct search *search)
{
    const struct function_symbol *release = find_candidate(search, "__rust_dealloc");
    uint64_t callee = cpu_find_first_callee(search->program->process, release->address, release->size);
    return callee && callee == object_find_address(&search->program->libc->object, "free");
}

/* It has no known slow path by which inlined copies could be found. */
static void add_rust_allocator(struct search *search)
{
    if (rust_frees_each_block_in_libc(search))
        return;
    search->inventory->may_have_inlined_rust = true;
    add_group(search, GROUP_RUST,
              (struct entry_function){.flags = ENTRY_ENCLOSES,
                                      .allocator = add_allocator(search, "a global allocator of Rust"),
                                      .is_unknown = true});
}

static bool has_pool_of_slices(const struct search *search)
{
    uint64_t address = object_find_address(&search->symbols->module->object, "glib_minor_version");
    unsigned minor;
    return address && process_read(search->program->process, address, &minor, sizeof minor) &&
           minor < FIRST_GLIB_WITHOUT_SLICES;
}

/* A sanitizer's allocator has more ways in than its names show. */
static bool is_sanitizer(const struct mapped_object *object)
{
    return object_find_address(object, "__sanitizer_get_allocated_size") ||
           object_find_address(object, "__interceptor_malloc");
}

void module_allocator_add(struct inventory *inventory, struct module_contents *contents, const struct program *program,
                          const struct module_symbols *symbols, const struct index *rows, bool mappings)
{
    *contents = (struct module_contents){0};
    struct search search = {inventory, program, symbols, rows, .contents = contents};
    const struct mapped_object *object = &symbols->module->object;
    collect_candidates(&search);
    collect_prefixed_candidates(&search);
    const struct allocator_kind *kind = find_hooked_kind(contents);
    if (symbols->module == program->libc) {
        add_libc(&search, mappings);
    } else if (kind) {
        if (!is_sanitizer(object) && !(contents->has[ALLOCATOR_MIMALLOC] && is_python_with_mimalloc(object)))
            add_known_allocator(&search, kind);
    } else if (!search.has_default_rust_allocator && find_candidate(&search, "__rust_alloc") &&
               find_candidate(&search, "__rust_dealloc")) {
        add_rust_allocator(&search);
    }
    if (find_candidate(&search, "g_slice_alloc") && has_pool_of_slices(&search))
        add_group(
            &search, GROUP_SLICES,
            (struct entry_function){.flags = ENTRY_ENCLOSES, .allocator = add_allocator(&search, "GLib's slices")});
    inventory->needs_break |= search.needs_break && symbols->module->role != ROLE_LIBC;
    free(search.candidates.items);
}
