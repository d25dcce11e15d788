#include "inject/symbol_copy.h"

/* A copy lasts for ever, because a lookup may still be reading it. The next recording uses it again. */
struct symbol_copy {
    Elf64_Dyn entry; /* What the loader's pointer leads to, in place of the object's own DT_SYMTAB. */
    struct symbol_copy *next;
    const Elf64_Sym *original;
    size_t count;
    Elf64_Sym symbols[];
};

static struct symbol_copy *copies;

static const Elf64_Dyn *_Atomic *loaders_pointer(const struct linked_object *object)
{
    return libc_dynamic_entry_pointer(object->map, DT_SYMTAB);
}

static const Elf64_Dyn *own_entry(const struct linked_object *object)
{
    const Elf64_Dyn *entry = object->map->l_ld;
    while (entry->d_tag != DT_SYMTAB)
        entry++;
    return entry;
}

static struct symbol_copy *find_installed(const struct linked_object *object)
{
    struct symbol_copy *copy = copies;
    while (copy && (copy->original != object->symbols || *loaders_pointer(object) != &copy->entry))
        copy = copy->next;
    return copy;
}

static struct symbol_copy *find_or_add(const struct linked_object *object)
{
    size_t count = object_count_symbols(object);
    struct symbol_copy *copy = copies;
    while (copy && (copy->original != object->symbols || copy->count != count))
        copy = copy->next;
    if (copy || !(copy = pages_map(sizeof *copy + count * sizeof *copy->symbols)))
        return copy;
    *copy = (struct symbol_copy){.next = copies, .original = object->symbols, .count = count};
    return copies = copy;
}

Elf64_Sym *symbol_copy_find(const struct linked_object *object, Elf64_Sym *symbol)
{
    struct symbol_copy *copy = find_installed(object);
    return copy ? &copy->symbols[symbol - object->symbols] : symbol;
}

/* Word by word, because a lookup that began during an earlier recording must not find half of an address. */
static void copy_symbols(struct symbol_copy *copy)
{
    const uintptr_t *from = (const uintptr_t *)copy->original;
    _Atomic uintptr_t *to = (_Atomic uintptr_t *)copy->symbols;
    for (size_t i = 0; i < copy->count * sizeof *copy->symbols / sizeof *from; i++)
        atomic_store_explicit(&to[i], from[i], memory_order_relaxed);
}

void symbol_copy_install(const struct linked_object *object)
{
    const Elf64_Dyn *entry = own_entry(object);
    if (!object_has_code_at(object, (uintptr_t)object->symbols) || *loaders_pointer(object) != entry ||
        !address_is_writable((uintptr_t)loaders_pointer(object)))
        return;
    struct symbol_copy *copy = find_or_add(object);
    if (!copy)
        return;
    copy_symbols(copy);
    /* Moving the old value keeps it right whether the loader takes it as an address or as an offset. */
    copy->entry = (Elf64_Dyn){DT_SYMTAB, {entry->d_un.d_ptr + ((uintptr_t)copy->symbols - (uintptr_t)object->symbols)}};
    *loaders_pointer(object) = &copy->entry;
}

void symbol_copy_remove(const struct linked_object *object)
{
    if (find_installed(object))
        *loaders_pointer(object) = own_entry(object);
}
