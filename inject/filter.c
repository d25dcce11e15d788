#include "inject/filter.h"

#include "track/base/system.h"
#include "track/channel/control.h"

bool filter_is_readable(const struct sock_fprog *filter)
{
    if (!address_is_readable((uintptr_t)filter) || !address_is_readable((uintptr_t)filter + sizeof *filter - 1))
        return false;
    uintptr_t start = (uintptr_t)filter->filter, end = start + filter->len * sizeof *filter->filter;
    for (uintptr_t page = page_start(start); page < end; page += PAGE_BYTES)
        if (!address_is_readable(page))
            return false;
    return start < end;
}

unsigned filter_judge(const struct sock_fprog *filter, const int *calls, size_t count)
{
    enum { PROTECTION_ARGUMENT = 2 };
    static const uint64_t protections[] = {LIBRARY_PROTECTIONS};
    unsigned outcomes = 0;
    for (const int *number = calls; number < calls + count; number++) {
        bool has_protection = *number == SYS_mmap || *number == SYS_mprotect;
        for (size_t i = 0; i < (has_protection ? sizeof protections / sizeof *protections : 1); i++) {
            struct seccomp_call call = {
                *number, has_protection ? 1 << PROTECTION_ARGUMENT : 0, {[PROTECTION_ARGUMENT] = protections[i]}};
            outcomes |= seccomp_evaluate(filter->filter, filter->len, CPU_AUDIT_ARCHITECTURE, &call);
        }
    }
    return outcomes;
}
