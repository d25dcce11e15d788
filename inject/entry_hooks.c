#include "inject/entry_hooks.h"

#include "inject/pads.h"
#include "inject/register_keeping.h"
#include "track/channel/control.h"

#include <string.h>

__attribute__((visibility("default"))) struct entry_patches patches __asm__(PATCHES_SYMBOL);

static uintptr_t libc_allocator_start, libc_allocator_end;

/* The module may have gone since the patch was made, and another may have come. */
static bool code_is(uintptr_t address, const uint8_t *bytes, size_t size)
{
    uintptr_t last = address + size - 1;
    return address_is_readable(address) && (page_start(last) <= address || address_is_readable(last)) &&
           memcmp((const void *)address, bytes, size) == 0;
}

static bool site_holds(const struct entry_patch *patch, const uint8_t *bytes)
{
    return code_is(patch->site, bytes, CPU_JUMP_BYTES);
}

/* The page stays executable throughout. */
static bool store_wide(uintptr_t site, const uint8_t *bytes)
{
    bool was_writable = address_is_writable(site & -(uintptr_t)sizeof(uint32_t));
    if (!was_writable && SYSCALL(SYS_mprotect, page_start(site), PAGE_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC) < 0)
        return false;
    cpu_store_jump(site, bytes);
    if (!was_writable)
        SYSCALL(SYS_mprotect, page_start(site), PAGE_BYTES, PROT_READ | PROT_EXEC);
    return true;
}

void entry_hooks_undo_wide_stores(void)
{
    for (const struct entry_patch *patch = patches.items; patch < patches.items + patches.count; patch++)
        if (patch->flags & ENTRY_NEEDS_WIDE_STORE && site_holds(patch, patch->patched))
            store_wide(patch->site, patch->original);
}

static const struct entry_patch *find_listed(uintptr_t definition)
{
    for (const struct entry_patch *patch = patches.items; patch < patches.items + patches.count; patch++)
        if (patch->definition == definition)
            return patch;
    return NULL;
}

const struct entry_patch *entry_hooks_find(uintptr_t definition)
{
    const struct entry_patch *patch = find_listed(definition);
    return patch && site_holds(patch, patch->patched) ? patch : NULL;
}

/* One that could not be undone stays listed, so that a later detach can try again. */
static void forget_undone_patches(void)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < patches.count; i++)
        if (site_holds(&patches.items[i], patches.items[i].patched))
            patches.items[kept++] = patches.items[i];
    patches.count = kept;
}

static bool can_patch(const struct planned_entry *entry, enum wide_stores *wide_stores)
{
    const struct entry_patch *patch = &entry->patch;
    if (find_listed(patch->definition) || !site_holds(patch, patch->original) ||
        !code_is(patch->definition, entry->prologue, entry->prologue_size))
        return false;
    if (!(patch->flags & ENTRY_NEEDS_WIDE_STORE))
        return true;
    /* A process may have given up making code writable in ways that do not show from outside. */
    if (*wide_stores == WIDE_STORES_BY_LIBRARY && !store_wide(patch->site, patch->original))
        *wide_stores = NO_WIDE_STORES;
    return *wide_stores != NO_WIDE_STORES;
}

void entry_hooks_prepare(const struct entry_plan *plan, enum wide_stores wide_stores)
{
    static struct pad pads[MAX_ENTRY_PATCHES];
    if (wide_stores == WIDE_STORES_BY_LIBRARY)
        entry_hooks_undo_wide_stores();
    forget_undone_patches();
    libc_allocator_start = plan->libc_allocator_start;
    libc_allocator_end = plan->libc_allocator_end;

    uint32_t first = patches.count;
    for (uint32_t i = 0; i < plan->count && i < MAX_ENTRY_PATCHES && patches.count < MAX_ENTRY_PATCHES; i++) {
        const struct planned_entry *entry = &plan->entries[i];
        const struct entry_patch *patch = &entry->patch;
        const struct binding *binding =
            patch->function < hooked_function_count && can_patch(entry, &wide_stores) && pads_reserve(entry)
                ? binding_for_entry(&hooked_functions[patch->function], patch)
                : NULL;
        if (binding) {
            pads[patches.count - first] = (struct pad){entry, {(uintptr_t)binding, (uintptr_t)register_keeping_hook}};
            patches.items[patches.count++] = *patch;
        }
    }
    if (!pads_install(pads, patches.count - first))
        patches.count = first;
    for (const struct entry_patch *patch = &patches.items[first]; patch < patches.items + patches.count; patch++)
        if (patch->flags & ENTRY_NEEDS_WIDE_STORE && wide_stores == WIDE_STORES_BY_LIBRARY)
            store_wide(patch->site, patch->patched);
}

bool entry_hooks_enclose(const struct linked_object *object)
{
    for (const struct entry_patch *patch = patches.items; patch < patches.items + patches.count; patch++)
        if (patch->flags & ENTRY_SHARES_MODULE && object->start <= patch->site && patch->site < object->end &&
            site_holds(patch, patch->patched))
            return true;
    return false;
}

void entry_hooks_add_libc_allocator(void)
{
    if (libc_allocator_start < libc_allocator_end)
        allocator_code_add(libc_allocator_start, libc_allocator_end);
}
