#include "track/target/rule_cache.h"

_Alignas(PAGE_BYTES) _Atomic uint64_t rule_cache[1 << RULE_SET_BITS][2];

enum { BX_PLACE_COUNT = 509, PLACE_KIND_MASK = 7 };

/* An entry has the address above 16 bits, which are the offset with the kind in its low bits. */
static _Atomic uint64_t bx_places[BX_PLACE_COUNT];

unwind_rule rule_cache_learn(uintptr_t ip, module_finder *find_module)
{
    uint64_t tag = ip >> RULE_SET_BITS;
    if (!tag || tag > UINT32_MAX)
        return RULE_UNSUPPORTED;
    const struct module_layout *module = find_module(ip - 1);
    unwind_rule rule = module ? cfi_find_rule(module, ip - 1) : GUESSED_RULE;
    _Atomic uint64_t *set = rule_cache[ip % (1 << RULE_SET_BITS)];
    set[1] = set[0];
    set[0] = tag << 32 | rule;
    return rule;
}

struct register_place rule_cache_find_bx(uintptr_t ip, module_finder *find_module)
{
    _Atomic uint64_t *slot = &bx_places[ip % BX_PLACE_COUNT];
    uint64_t entry = *slot;
    if (entry >> 16 != ip) {
        const struct module_layout *module = find_module(ip - 1);
        struct register_place place = module ? cfi_find_bx(module, ip - 1) : (struct register_place){PLACE_UNKNOWN, 0};
        bool fits = place.offset == (uint64_t)(int16_t)place.offset && !(place.offset & PLACE_KIND_MASK);
        *slot = entry = ip << 16 | (fits ? (uint16_t)place.offset | place.kind : PLACE_UNKNOWN);
    }
    return (struct register_place){entry & PLACE_KIND_MASK, (uint64_t)(int16_t)entry & ~(uint64_t)PLACE_KIND_MASK};
}

/* Only entries in use are written, so untouched pages stay unallocated. */
static void forget_entry(_Atomic uint64_t *entry)
{
    if (atomic_load_explicit(entry, memory_order_relaxed))
        atomic_store_explicit(entry, 0, memory_order_relaxed);
}

void unwind_forget_rules(void)
{
    for (size_t set = 0; set < 1 << RULE_SET_BITS; set++)
        for (size_t way = 0; way < 2; way++)
            forget_entry(&rule_cache[set][way]);
    for (size_t i = 0; i < BX_PLACE_COUNT; i++)
        forget_entry(&bx_places[i]);
}
