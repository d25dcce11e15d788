#include "attach/symbols/scopes.h"

#include <dwarf.h>
#include <stdlib.h>
#include <sys/param.h>

enum { MAX_NESTING = 512, LARGE_FUNCTION_SIZE = 128 << 10 };

struct code_owner {
    range_index *index;
    uint32_t value;
};

static void add_range(void *context, uint64_t start, uint64_t end)
{
    const struct code_owner *owner = context;
    /* Linkers move the ranges of the code that they discard to 0 or 1, where these can overlap real code. */
    if (start > 1)
        range_index_add(owner->index, start, end, owner->value);
}

static void visit_ranges(Dwarf_Die *entry, const struct split_ranges *split, range_visitor *visit, void *context)
{
    Dwarf_Addr base, start, end;
    if (split)
        split_ranges_visit(split, entry, visit, context);
    else
        for (ptrdiff_t next = 0; (next = dwarf_ranges(entry, next, &base, &start, &end)) > 0;)
            visit(context, start, end);
}

bool scopes_add_code(range_index *index, Dwarf_Die *entry, const struct split_ranges *split, uint32_t value)
{
    size_t count = index->count;
    visit_ranges(entry, split, add_range, &(struct code_owner){index, value});
    return index->count > count;
}

static void extend_discarded(void *context, uint64_t start, uint64_t end)
{
    (void)start;
    struct scopes *scopes = context;
    scopes->discarded_end = MAX(scopes->discarded_end, end);
}

static void note_if_discarded(struct scopes *scopes, Dwarf_Die *function)
{
    /* A function in several pieces may have lost their sizes too. */
    if (dwarf_hasattr(function, DW_AT_ranges))
        extend_discarded(scopes, 0, LARGE_FUNCTION_SIZE);
    else if (dwarf_hasattr(function, DW_AT_high_pc))
        visit_ranges(function, scopes->split, extend_discarded, scopes);
}

struct walk_position {
    uint32_t parent;
    bool in_code; /* Within a function that has addresses. */
    unsigned depth;
};

static const void *walk_children(struct scopes *scopes, Dwarf_Die *entry, struct walk_position place);

/* These return the last entry that they saw. */
static const void *walk_entry(struct scopes *scopes, Dwarf_Die *entry, struct walk_position place)
{
    uint32_t position = (uint32_t)scopes->list.count;
    int tag = dwarf_tag(entry);
    switch (tag) {
    case DW_TAG_lexical_block:
    case DW_TAG_try_block:
    case DW_TAG_catch_block:
        return walk_children(scopes, entry, place);
    case DW_TAG_inlined_subroutine:
        if (!place.in_code)
            return entry->addr;
        scopes_add_code(&scopes->code, entry, scopes->split, position);
        break;
    case DW_TAG_subprogram:
        place.in_code = scopes_add_code(&scopes->code, entry, scopes->split, position);
        if (!place.in_code)
            note_if_discarded(scopes, entry);
        break;
    case DW_TAG_namespace:
    case DW_TAG_module:
    case DW_TAG_class_type:
    case DW_TAG_structure_type:
    case DW_TAG_union_type:
        place.in_code = false;
        break;
    default:
        return entry->addr;
    }
    ARRAY_PUSH(&scopes->list,
               (struct scope){.entry = *entry, .parent = place.parent, .is_inlined = tag == DW_TAG_inlined_subroutine});
    place.parent = position;
    const void *last = walk_children(scopes, entry, place);
    scopes->list.items[position].last_descendant = last;
    /* Most declarations hold nothing that a lookup could ask for. */
    if (tag == DW_TAG_subprogram && !place.in_code && scopes->list.count == position + 1)
        scopes->list.count--;
    return last;
}

static const void *walk_children(struct scopes *scopes, Dwarf_Die *entry, struct walk_position place)
{
    const void *last = entry->addr;
    Dwarf_Die child;
    if (++place.depth > MAX_NESTING || dwarf_child(entry, &child) != 0)
        return last;
    /* A malformed sibling link may lead back among the entries that were already seen. */
    do
        last = walk_entry(scopes, &child, place);
    while (dwarf_siblingof(&child, &child) == 0 && child.addr > last);
    return last;
}

struct scopes *scopes_create(Dwarf_Die *unit, const struct split_ranges *split)
{
    struct scopes *scopes = xcalloc(1, sizeof *scopes);
    scopes->split = split;
    walk_children(scopes, unit, (struct walk_position){.parent = NO_INDEX});
    range_index_sort(&scopes->code);
    return scopes;
}

void scopes_destroy(struct scopes *scopes)
{
    if (!scopes)
        return;
    free(scopes->list.items);
    free(scopes->code.items);
    free(scopes);
}

struct scope *scopes_at_address(const struct scopes *scopes, uint64_t address)
{
    const struct range *range = range_index_find(&scopes->code, address);
    return range ? &scopes->list.items[range->value] : NULL;
}

struct scope *scopes_parent(const struct scopes *scopes, const struct scope *scope)
{
    return scope->parent == NO_INDEX ? NULL : &scopes->list.items[scope->parent];
}

struct scope *scopes_around_entry(const struct scopes *scopes, const Dwarf_Die *entry)
{
    size_t low = 0, high = scopes->list.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (scopes->list.items[middle].entry.addr < entry->addr)
            low = middle + 1;
        else
            high = middle;
    }
    struct scope *scope = low ? &scopes->list.items[low - 1] : NULL;
    while (scope && scope->last_descendant < entry->addr)
        scope = scopes_parent(scopes, scope);
    return scope;
}
