/* Reads any bytes as a module that begins with its unwind tables, and asks for the rules of its first addresses. */
#include "track/target/cfi.h"

#include <stdlib.h>

enum { CODE_SIZE = 256 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uintptr_t start = (uintptr_t)data;
    const struct module_layout module = {start, start + size, start, start, 1, {{0, size}}};
    for (uintptr_t offset = size % 5; offset < CODE_SIZE; offset += 5) {
        unwind_rule rule = cfi_find_rule(&module, start + offset);
        /* The walk relies on each step leading outwards. */
        if (!RULE_KIND(rule) || (RULE_KIND(rule) <= RULE_REALIGNED && RULE_OFFSET(rule) == 0))
            abort();
    }
    return 0;
}
