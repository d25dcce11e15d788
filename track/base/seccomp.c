#include "track/base/seccomp.h"

#include <linux/seccomp.h>
#include <stdbool.h>

/* Only a test of an unknown value adds a path, so real filters stay below this. It keeps the stack under 3 KiB. */
enum { MAX_PATHS = 16 };

struct bpf_value {
    bool known;
    uint32_t number;
};

/* What holds before the instruction `at`, on every way that reaches it. */
struct bpf_state {
    size_t at;
    struct bpf_value a, x, memory[BPF_MEMWORDS];
};

/* Those that have yet to be followed. No two are at the same instruction. */
struct bpf_paths {
    struct bpf_state states[MAX_PATHS];
    size_t count;
};

static const struct bpf_value unknown = {0};

static struct bpf_value known(uint32_t number)
{
    return (struct bpf_value){true, number};
}

static void merge_value(struct bpf_value *into, struct bpf_value from)
{
    into->known &= from.known && from.number == into->number;
}

/* Fails if there are too many. */
static bool add_path(struct bpf_paths *paths, const struct bpf_state *from)
{
    struct bpf_state *into = paths->states, *end = into + paths->count;
    while (into < end && into->at != from->at)
        into++;
    if (into == paths->states + MAX_PATHS)
        return false;
    if (into == end)
        paths->states[paths->count++] = *from;
    merge_value(&into->a, from->a);
    merge_value(&into->x, from->x);
    for (size_t i = 0; i < BPF_MEMWORDS; i++)
        merge_value(&into->memory[i], from->memory[i]);
    return true;
}

/* Jumps lead only forwards, so no other path can still arrive at the earliest one's instruction. */
static struct bpf_state take_earliest_path(struct bpf_paths *paths)
{
    struct bpf_state *earliest = paths->states;
    for (size_t i = 1; i < paths->count; i++)
        earliest = paths->states[i].at < earliest->at ? &paths->states[i] : earliest;
    struct bpf_state taken = *earliest;
    *earliest = paths->states[--paths->count];
    return taken;
}

static struct bpf_value load_field(uint32_t offset, uint32_t architecture, const struct seccomp_call *call)
{
    if (offset == offsetof(struct seccomp_data, nr))
        return known((uint32_t)call->number);
    if (offset == offsetof(struct seccomp_data, arch))
        return known(architecture);
    size_t argument = (offset - offsetof(struct seccomp_data, args)) / sizeof(uint64_t);
    if (argument >= sizeof call->arguments / sizeof *call->arguments || !(call->known >> argument & 1))
        return unknown;
    return known((uint32_t)(call->arguments[argument] >> (offset % sizeof(uint64_t) * 8)));
}

static struct bpf_value load(const struct sock_filter *instruction, const struct bpf_state *machine,
                             uint32_t architecture, const struct seccomp_call *call)
{
    switch (BPF_MODE(instruction->code)) {
    case BPF_ABS:
        return load_field(instruction->k, architecture, call);
    case BPF_IMM:
        return known(instruction->k);
    case BPF_MEM:
        return machine->memory[instruction->k % BPF_MEMWORDS];
    default:
        return known(sizeof(struct seccomp_data));
    }
}

static struct bpf_value calculate(unsigned operation, struct bpf_value left, struct bpf_value right)
{
    if (operation == BPF_AND && right.known && !right.number)
        return known(0);
    if (!left.known || !right.known)
        return unknown;
    uint32_t a = left.number, b = right.number;
    switch (operation) {
    case BPF_ADD:
        return known(a + b);
    case BPF_SUB:
        return known(a - b);
    case BPF_MUL:
        return known(a * b);
    case BPF_DIV:
        return b ? known(a / b) : unknown;
    case BPF_OR:
        return known(a | b);
    case BPF_AND:
        return known(a & b);
    case BPF_XOR:
        return known(a ^ b);
    case BPF_LSH:
        return known(a << b % 32);
    case BPF_RSH:
        return known(a >> b % 32);
    case BPF_NEG:
        return known(-a);
    case BPF_JEQ | BPF_JMP:
        return known(a == b);
    case BPF_JGT | BPF_JMP:
        return known(a > b);
    case BPF_JGE | BPF_JMP:
        return known(a >= b);
    case BPF_JSET | BPF_JMP:
        return known((a & b) != 0);
    default:
        return unknown;
    }
}

static unsigned classify(struct bpf_value result)
{
    switch (result.known ? result.number & SECCOMP_RET_ACTION_FULL : SECCOMP_RET_KILL_PROCESS) {
    case SECCOMP_RET_ALLOW:
    case SECCOMP_RET_LOG:
        return SECCOMP_ALLOWS;
    case SECCOMP_RET_ERRNO:
        return SECCOMP_FAILS;
    case SECCOMP_RET_TRACE:
        return SECCOMP_ASKS | SECCOMP_FAILS;
    case SECCOMP_RET_USER_NOTIF:
        return SECCOMP_ASKS | SECCOMP_ALLOWS | SECCOMP_FAILS;
    default:
        return SECCOMP_KILLS;
    }
}

unsigned seccomp_evaluate(const struct sock_filter *filter, size_t length, uint32_t architecture,
                          const struct seccomp_call *call)
{
    struct bpf_paths paths;
    paths.states[0] = (struct bpf_state){.a = known(0), .x = known(0)};
    paths.count = 1;
    unsigned outcomes = 0;
    while (paths.count) {
        struct bpf_state machine = take_earliest_path(&paths);
        size_t at = machine.at;
        if (at >= length)
            return outcomes | SECCOMP_KILLS;
        const struct sock_filter *instruction = &filter[at];
        unsigned code = instruction->code;
        struct bpf_value operand = BPF_SRC(code) == BPF_X ? machine.x : known(instruction->k);
        size_t skips[2] = {0, 0};
        switch (BPF_CLASS(code)) {
        case BPF_LD:
        case BPF_LDX:
            *(BPF_CLASS(code) == BPF_LD ? &machine.a : &machine.x) = load(instruction, &machine, architecture, call);
            break;
        case BPF_ST:
        case BPF_STX:
            machine.memory[instruction->k % BPF_MEMWORDS] = BPF_CLASS(code) == BPF_ST ? machine.a : machine.x;
            break;
        case BPF_ALU:
            /* A division by zero ends the filter with the result that kills. */
            if (BPF_OP(code) == BPF_DIV && !(operand.known && operand.number)) {
                outcomes |= SECCOMP_KILLS;
                if (operand.known)
                    continue;
            }
            machine.a = calculate(BPF_OP(code), machine.a, operand);
            break;
        case BPF_JMP: {
            struct bpf_value taken = calculate(BPF_OP(code) | BPF_JMP, machine.a, operand);
            skips[0] = !taken.known || taken.number ? instruction->jt : instruction->jf;
            skips[1] = !taken.known || !taken.number ? instruction->jf : instruction->jt;
            if (BPF_OP(code) == BPF_JA)
                skips[0] = skips[1] = instruction->k;
            break;
        }
        case BPF_RET:
            outcomes |= classify(BPF_RVAL(code) == BPF_A ? machine.a : known(instruction->k));
            continue;
        default:
            machine.a = machine.x = BPF_MISCOP(code) == BPF_TAX ? machine.a : machine.x;
        }
        for (size_t i = 0; i < (skips[0] == skips[1] ? 1 : 2); i++) {
            machine.at = at + 1 + skips[i];
            if (!add_path(&paths, &machine))
                return SECCOMP_ALLOWS | SECCOMP_FAILS | SECCOMP_KILLS;
        }
    }
    return outcomes;
}
