/* The unwind rules of the return addresses met so far, shared by all threads without a lock. */
#pragma once

#include "track/base/system.h"
#include "track/target/cfi.h"

/* The low bits of an address choose a set, so that the rest fits in half of an entry. */
enum { RULE_SET_BITS = ADDRESS_BITS - 32 };

/* Finds the module that holds an address, or returns NULL. */
typedef const struct module_layout *module_finder(uintptr_t address);

/* An entry has the rest of the address in its upper half, and the rule in its lower. */
extern _Atomic uint64_t rule_cache[1 << RULE_SET_BITS][2] __attribute__((visibility("hidden")));

/* Gives 0, which is no kind of rule, for an address that is not there. */
ALWAYS_INLINE unwind_rule rule_cache_find(uintptr_t ip)
{
    _Atomic uint64_t *set = rule_cache[ip % (1 << RULE_SET_BITS)];
    uint64_t entry = atomic_load_explicit(&set[0], memory_order_acquire);
    if (LIKELY(entry >> 32 == ip >> RULE_SET_BITS))
        return (unwind_rule)entry;
    entry = atomic_load_explicit(&set[1], memory_order_acquire);
    return entry >> 32 == ip >> RULE_SET_BITS ? (unwind_rule)entry : 0;
}

unwind_rule rule_cache_learn(uintptr_t ip, module_finder *find_module);

ALWAYS_INLINE unwind_rule rule_cache_find_or_learn(uintptr_t ip, module_finder *find_module)
{
    unwind_rule rule = rule_cache_find(ip);
    return rule ? rule : rule_cache_learn(ip, find_module);
}

/* Where the function of a return address keeps its caller's bx. Few walks ask, so this has a small cache of its own. */
struct register_place rule_cache_find_bx(uintptr_t ip, module_finder *find_module);

/* For when code has been unloaded. Each thread must also forget its stack. */
void unwind_forget_rules(void);
