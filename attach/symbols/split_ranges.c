#include "attach/symbols/split_ranges.h"

#include <dwarf.h>

void split_ranges_link(struct split_ranges *ranges, Dwarf_Die *skeleton, const struct debug_contents *module)
{
    Dwarf_Word addresses = 0, lists = 0;
    dwarf_cu_info(skeleton->cu, &ranges->version, NULL, NULL, NULL, NULL, &ranges->address_size, &ranges->offset_size);
    number_attribute(skeleton, ranges->version >= 5 ? DW_AT_addr_base : DW_AT_GNU_addr_base, &addresses);
    number_attribute(skeleton, DW_AT_GNU_ranges_base, &lists);
    ranges->addresses = cursor_from(module->of[DEBUG_ADDR], addresses);
    ranges->module_lists = cursor_from(module->of[DEBUG_RANGES], lists);
    if (dwarf_lowpc(skeleton, &ranges->base) != 0)
        ranges->base = 0;
}

static uint64_t address_at(const struct split_ranges *ranges, uint64_t index)
{
    struct cursor entry = cursor_from(ranges->addresses, index * ranges->address_size);
    return cursor_unsigned(&entry, ranges->address_size);
}

static void visit_version_4(const struct split_ranges *ranges, struct cursor list, range_visitor *visit, void *context)
{
    const uint64_t new_base = ranges->address_size == sizeof(uint32_t) ? UINT32_MAX : UINT64_MAX;
    for (uint64_t base = ranges->base;;) {
        uint64_t start = cursor_unsigned(&list, ranges->address_size);
        uint64_t end = cursor_unsigned(&list, ranges->address_size);
        if (!start && !end)
            return;
        if (start == new_base)
            base = end;
        else
            visit(context, base + start, base + end);
    }
}

/* A split unit is never relocated, so the kinds of entry that hold an address directly do not occur. */
static void visit_version_5(const struct split_ranges *ranges, struct cursor list, range_visitor *visit, void *context)
{
    for (uint64_t base = ranges->base;;) {
        uint64_t kind = cursor_unsigned(&list, 1), first = cursor_uleb(&list);
        if (kind == DW_RLE_base_addressx)
            base = address_at(ranges, first);
        else if (kind == DW_RLE_startx_endx)
            visit(context, address_at(ranges, first), address_at(ranges, cursor_uleb(&list)));
        else if (kind == DW_RLE_startx_length)
            visit(context, address_at(ranges, first), address_at(ranges, first) + cursor_uleb(&list));
        else if (kind == DW_RLE_offset_pair)
            visit(context, base + first, base + cursor_uleb(&list));
        else
            return;
    }
}

static void visit_list(const struct split_ranges *ranges, const Dwarf_Attribute *attribute, range_visitor *visit,
                       void *context)
{
    enum { HEADER_32 = 12, HEADER_64 = 20 };
    /* libdw would check an offset against a section that it does not have. Spare zeroes follow every section. */
    struct cursor value = cursor_over(attribute->valp, sizeof(uint64_t));
    if (ranges->version < 5) {
        visit_version_4(ranges, cursor_from(ranges->module_lists, cursor_unsigned(&value, ranges->offset_size)), visit,
                        context);
    } else if (attribute->form == DW_FORM_rnglistx) {
        struct cursor offsets =
            cursor_from(ranges->own_lists, ranges->offset_size == sizeof(uint32_t) ? HEADER_32 : HEADER_64);
        struct cursor offset = cursor_from(offsets, cursor_uleb(&value) * ranges->offset_size);
        visit_version_5(ranges, cursor_from(offsets, cursor_unsigned(&offset, ranges->offset_size)), visit, context);
    } else {
        visit_version_5(ranges, cursor_from(ranges->own_lists, cursor_unsigned(&value, ranges->offset_size)), visit,
                        context);
    }
}

void split_ranges_visit(const struct split_ranges *ranges, Dwarf_Die *entry, range_visitor *visit, void *context)
{
    Dwarf_Attribute attribute;
    Dwarf_Word index, size;
    if (dwarf_attr(entry, DW_AT_ranges, &attribute))
        visit_list(ranges, &attribute, visit, context);
    else if (number_attribute(entry, DW_AT_low_pc, &index) && number_attribute(entry, DW_AT_high_pc, &size))
        visit(context, address_at(ranges, index), address_at(ranges, index) + size);
}
