#include "inject/bindings.h"

#include "inject/enclosure.h"
#include "inject/process.h"

#include <string.h>

_Static_assert(sizeof(struct binding) == BINDING_SIZE && offsetof(struct binding, real) == BINDING_REAL_OFFSET &&
                   offsetof(struct binding, code) == BINDING_CODE_OFFSET,
               "the stubs know this layout");

struct allocator_code allocator_code;
static _Atomic size_t binding_count = PLAIN_STUBS;
static void *const *_Atomic current_hooks;

bool allocator_code_add(uintptr_t start, uintptr_t end)
{
    size_t index = 0;
    while (index < allocator_code.count && allocator_code.ranges[index].size)
        index++;
    if (index == MAX_ALLOCATORS)
        return false;
    allocator_code.ranges[index].start = start;
    atomic_thread_fence(memory_order_release);
    allocator_code.ranges[index].size = end - start;
    allocator_code.count += index == allocator_code.count;
    return true;
}

void allocator_code_remove(uintptr_t start)
{
    for (size_t index = 0; index < allocator_code.count; index++)
        if (allocator_code.ranges[index].start == start)
            allocator_code.ranges[index].size = 0;
}

void allocator_code_clear(void)
{
    for (; allocator_code.count; allocator_code.count--)
        allocator_code.ranges[allocator_code.count - 1].size = 0;
}

static void route(struct binding *binding)
{
    if (!binding->function)
        return;
    void *const *hooks = current_hooks;
    void *hook = hooks ? hooks[binding->function->shape] : NULL;
    binding->entry = hook ? hook : (void *)binding->code;
}

void bindings_route(void *const hooks[SHAPE_COUNT])
{
    current_hooks = hooks;
    for (size_t i = 0; i < binding_count; i++)
        route(&bindings[i]);
}

static struct binding *find_or_add(const struct hooked_function *function, uintptr_t definition, uintptr_t code)
{
    for (size_t i = 0; i < binding_count; i++)
        if (bindings[i].function == function && bindings[i].code == code && bindings[i].definition == definition)
            return &bindings[i];
    bool is_plain = code == definition && plain_stub_index(function->shape) < PLAIN_STUBS;
    size_t index = is_plain ? plain_stub_index(function->shape) : binding_count;
    if (index == MAX_BINDINGS || bindings[index].function)
        return NULL;
    uint64_t signals = process_lock();
    bindings[index] = (struct binding){.real = (real_function *)code,
                                       .code = code,
                                       .definition = definition,
                                       .function = function,
                                       .call = function->call};
    route(&bindings[index]);
    binding_count += !is_plain;
    process_unlock(signals);
    return &bindings[index];
}

struct binding *binding_for(const struct hooked_function *function, uintptr_t definition)
{
    return find_or_add(function, definition, definition);
}

struct binding *binding_for_entry(const struct hooked_function *function, const struct entry_patch *patch)
{
    struct binding *binding = find_or_add(function, patch->definition, patch->original_code);
    if (binding) {
        binding->real = patch->flags & ENTRY_ENCLOSES ? enclosure_call : (real_function *)binding->code;
        binding->may_be_jumped_to = patch->flags & (ENTRY_ENCLOSES | ENTRY_NEVER_FORWARDS);
        binding->argument = patch->argument;
        binding->fixed_size = patch->fixed_size;
    }
    return binding;
}

struct binding *binding_find(const char *name, uintptr_t definition)
{
    for (struct binding *binding = bindings; binding < bindings + binding_count; binding++)
        if (binding->definition == definition && binding->function && binding->function != &loader_free &&
            (!name || strcmp(binding->function->name, name) == 0))
            return binding;
    return NULL;
}

bool binding_exists_for(const char *name)
{
    /* Most symbols of a large program are C++ names other than new and delete. */
    if (name[0] == '_' && name[1] == 'Z' && name[2] != 'n' && name[2] != 'd')
        return false;
    for (const struct binding *binding = bindings, *end = bindings + binding_count; binding < end; binding++)
        if (binding->function && binding->function->name[0] == name[0] && strcmp(binding->function->name, name) == 0)
            return true;
    return false;
}

struct binding *binding_of_stub(uintptr_t address)
{
    uintptr_t offset = address - (uintptr_t)stubs;
    return offset < sizeof stubs && offset % STUB_SIZE == 0 ? &bindings[offset / STUB_SIZE] : NULL;
}

uintptr_t binding_stub(const struct binding *binding)
{
    return (uintptr_t)stubs[binding - bindings];
}
