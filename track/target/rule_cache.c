#include "track/target/rule_cache.h"

_Alignas(PAGE_BYTES) _Atomic uint64_t rule_cache[1 << RULE_SET_BITS][2];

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

void unwind_forget_rules(void)
{
    /* Only entries in use are written, so untouched pages stay unallocated. */
    for (size_t set = 0; set < 1 << RULE_SET_BITS; set++)
        for (size_t way = 0; way < 2; way++)
            if (atomic_load_explicit(&rule_cache[set][way], memory_order_relaxed))
                atomic_store_explicit(&rule_cache[set][way], 0, memory_order_relaxed);
}
