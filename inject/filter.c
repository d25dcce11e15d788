#include "inject/filter.h"

#include "track/base/system.h"
#include "track/channel/control.h"

#include <linux/seccomp.h>

enum { PROTECTION_OFFSET = offsetof(struct seccomp_data, args[2]), NO_PROTECTION = -1 };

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

static bool load_field(uint32_t offset, int call, int protection, uint32_t *value)
{
    if (offset == offsetof(struct seccomp_data, nr))
        *value = (uint32_t)call;
    else if (offset == offsetof(struct seccomp_data, arch))
        *value = CPU_AUDIT_ARCHITECTURE;
    else if (protection != NO_PROTECTION && offset - PROTECTION_OFFSET < sizeof(uint64_t))
        *value = offset == PROTECTION_OFFSET ? (uint32_t)protection : 0;
    else
        return false;
    return true;
}

static enum filter_outcome classify(uint32_t result)
{
    uint32_t action = result & SECCOMP_RET_ACTION_FULL;
    if (action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG)
        return FILTER_ALLOWS;
    return action == SECCOMP_RET_ERRNO ? FILTER_FAILS : FILTER_MAY_KILL;
}

/* Knows the few instructions that libseccomp and hand-written filters use. */
static enum filter_outcome run_filter(const struct sock_fprog *filter, int call, int protection)
{
    uint32_t value = 0;
    for (size_t at = 0; at < filter->len; at++) {
        struct sock_filter step = filter->filter[at];
        switch (step.code) {
        case BPF_LD | BPF_W | BPF_ABS:
            if (!load_field(step.k, call, protection, &value))
                return FILTER_MAY_KILL;
            break;
        case BPF_ALU | BPF_AND:
            value &= step.k;
            break;
        case BPF_JMP:
            at += step.k;
            break;
        case BPF_JMP | BPF_JEQ:
            at += value == step.k ? step.jt : step.jf;
            break;
        case BPF_JMP | BPF_JGT:
            at += value > step.k ? step.jt : step.jf;
            break;
        case BPF_JMP | BPF_JGE:
            at += value >= step.k ? step.jt : step.jf;
            break;
        case BPF_JMP | BPF_JSET:
            at += value & step.k ? step.jt : step.jf;
            break;
        case BPF_RET:
            return classify(step.k);
        default:
            return FILTER_MAY_KILL;
        }
    }
    return FILTER_MAY_KILL;
}

enum filter_outcome filter_judge(const struct sock_fprog *filter, const int *calls, size_t count)
{
    static const int protections[] = {LIBRARY_PROTECTIONS};
    enum filter_outcome worst = FILTER_ALLOWS;
    for (const int *call = calls; call < calls + count; call++) {
        bool has_protection = *call == SYS_mmap || *call == SYS_mprotect;
        for (size_t i = 0; i < (has_protection ? sizeof protections / sizeof *protections : 1); i++) {
            enum filter_outcome outcome = run_filter(filter, *call, has_protection ? protections[i] : NO_PROTECTION);
            worst = outcome > worst ? outcome : worst;
        }
    }
    return worst;
}
