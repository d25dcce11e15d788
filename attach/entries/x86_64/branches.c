/* A site within a loop would undo what was done only once. So nothing may branch to it, or to an instruction before it.
 */
#include "attach/entries/x86_64/instructions.h"

#include "track/channel/copied_stack.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    FARTHEST_SHORT_BRANCH = 128,
    SMALL_FUNCTION = 256,
    /* A compiler moves a function's rare paths elsewhere. This much is searched around each jump that leaves it. */
    AROUND_OTHER_PART = 4096,
    MOST_OTHER_PARTS = 64,
};

struct search {
    const struct process *process;
    const struct cpu_function *function;
    const struct cpu_prologue *prologue;
    size_t first_target;
    uint64_t other_parts[MOST_OTHER_PARTS];
    size_t other_part_count;
    bool is_in_function;

    /* What the decoded instructions do. */
    bool leaves, stores;
    uint64_t callees[MOST_CALLEES];
    size_t callee_count;
    int64_t stack_depth; /* The stack pointer is at most this far below the return address. */
    bool has_frame_pointer;
};

void cpu_visit_far_branches(const uint8_t *code, size_t size, uint64_t address, struct cpu_branch_search search)
{
    const uint64_t span = search.highest_target - search.lowest_target;
    for (size_t at = 0; at + CPU_JUMP_BYTES <= size; at++) {
        int32_t displacement;
        memcpy(&displacement, code + at + 1, sizeof displacement);
        uint64_t target = address + at + CPU_JUMP_BYTES + (uint64_t)displacement;
        /* The target first: it seldom fits, so that branch is easy to predict. */
        if (LIKELY(target - search.lowest_target > span))
            continue;
        uint8_t opcode = code[at];
        if ((opcode | 1) == OPCODE_JUMP || (opcode >> 4 == 8 && at && code[at - 1] == 0x0f))
            search.visit(search.context, address + at, target, opcode == OPCODE_CALL);
    }
}

static void note_target(struct search *search, uint64_t target)
{
    if (target == search->function->address)
        search->first_target = 0;
    for (size_t i = 0; i < search->first_target; i++)
        if (search->prologue->sites[i].address == target)
            search->first_target = i;
}

static void add_other_part(struct search *search, uint64_t address)
{
    for (size_t i = 0; i < search->other_part_count; i++)
        if (address - (search->other_parts[i] - AROUND_OTHER_PART / 4) < AROUND_OTHER_PART / 2)
            return;
    if (search->other_part_count < MOST_OTHER_PARTS)
        search->other_parts[search->other_part_count++] = address;
    else
        search->first_target = MIN(search->first_target, 1);
}

static void note_far_branch(void *context, uint64_t source, uint64_t target, bool is_call)
{
    struct search *search = context;
    (void)source;
    /* From elsewhere, a jump to the very start is a call that does not come back. */
    if (is_call || (!search->is_in_function && target == search->function->address))
        return;
    if (target - search->function->address < search->function->size)
        note_target(search, target);
    else if (search->is_in_function)
        add_other_part(search, target);
}

static void search_other_part(struct search *search, uint64_t address)
{
    uint8_t code[2 * AROUND_OTHER_PART + PAGE_BYTES];
    uint64_t start = page_start(address - AROUND_OTHER_PART);
    bool is_whole = process_read(search->process, start, code, sizeof code);
    /* The code may begin or end there. */
    for (size_t offset = 0; offset < sizeof code && !is_whole; offset += PAGE_BYTES)
        if (!process_read(search->process, start + offset, code + offset, PAGE_BYTES))
            memset(code + offset, 0, PAGE_BYTES);
    uint64_t function = search->function->address;
    cpu_visit_far_branches(code, sizeof code, start,
                           (struct cpu_branch_search){function, function + LONGEST_PROLOGUE, note_far_branch, search});
}

static bool stores_outside_frame(const cs_insn *decoded)
{
    const cs_x86_op *first = &decoded->detail->x86.operands[0];
    return decoded->detail->x86.op_count && first->type == X86_OP_MEM && first->mem.base != X86_REG_RSP &&
           decoded->id != X86_INS_CMP && decoded->id != X86_INS_TEST && decoded->id != X86_INS_NOP;
}

/* Only a plain use of an argument shows, and not one through a pointer to an earlier one. */
static bool reaches_past_copied_arguments(const struct search *search, const cs_insn *decoded)
{
    const cs_x86 *detail = &decoded->detail->x86;
    for (const cs_x86_op *operand = detail->operands; operand < detail->operands + detail->op_count; operand++) {
        const x86_op_mem *memory = &operand->mem;
        if (operand->type != X86_OP_MEM || memory->index != X86_REG_INVALID || decoded->id == X86_INS_LEA ||
            !(memory->base == X86_REG_RSP || (memory->base == X86_REG_RBP && search->has_frame_pointer)))
            continue;
        int64_t depth = memory->base == X86_REG_RSP ? search->stack_depth : (int64_t)sizeof(uint64_t);
        if (memory->disp + operand->size - depth > (int64_t)sizeof(uint64_t) * (1 + COPIED_STACK_WORDS))
            return true;
    }
    return false;
}

static void note_frame_change(struct search *search, const cs_insn *decoded)
{
    const cs_x86_op *first = &decoded->detail->x86.operands[0], *second = first + 1;
    if (decoded->id == X86_INS_PUSH)
        search->stack_depth += (int64_t)sizeof(uint64_t);
    if (decoded->detail->x86.op_count < 2 || first->type != X86_OP_REG)
        return;
    /* A large frame is made page by page, in a loop that runs up to an address in r11. */
    if ((first->reg == X86_REG_RSP || first->reg == X86_REG_R11) && second->type == X86_OP_IMM &&
        (decoded->id == X86_INS_SUB || decoded->id == X86_INS_ADD))
        search->stack_depth += MAX((decoded->id == X86_INS_SUB ? 1 : -1) * (int64_t)(int32_t)second->imm, 0);
    if (decoded->id == X86_INS_LEA && second->mem.base == X86_REG_RSP)
        search->stack_depth += MAX(-second->mem.disp, 0);
    if (first->reg == X86_REG_RBP || first->reg == X86_REG_EBP)
        search->has_frame_pointer = decoded->id == X86_INS_MOV && second->type == X86_OP_REG &&
                                    second->reg == X86_REG_RSP && search->stack_depth == sizeof(uint64_t);
}

static void note_callee(struct search *search, uint64_t address)
{
    search->leaves = true;
    if (address && search->callee_count < MOST_CALLEES)
        search->callees[search->callee_count++] = address;
}

static bool goes_through_slot(const cs_insn *branch)
{
    const cs_x86_op *operand = &branch->detail->x86.operands[0];
    return operand->type == X86_OP_MEM && operand->mem.base == X86_REG_RIP;
}

/* Or 0, if that cannot be told. */
static uint64_t find_target(const struct process *process, const cs_insn *branch)
{
    const cs_x86_op *operand = &branch->detail->x86.operands[0];
    uint64_t target = operand->type == X86_OP_IMM ? (uint64_t)operand->imm : 0;
    if (goes_through_slot(branch))
        process_read(process, branch->address + branch->size + (uint64_t)operand->mem.disp, &target, sizeof target);
    return target;
}

static bool is_branch(const struct cpu_decoder *decoder)
{
    const cs_insn *decoded = decoder->instruction;
    return cs_insn_group(decoder->handle, decoded, CS_GRP_CALL) ||
           cs_insn_group(decoder->handle, decoded, CS_GRP_JUMP) ||
           cs_insn_group(decoder->handle, decoded, CS_GRP_BRANCH_RELATIVE);
}

uint64_t cpu_find_first_callee(const struct process *process, uint64_t address, uint64_t size)
{
    uint8_t bytes[SMALL_FUNCTION];
    const uint8_t *code = bytes;
    size_t unread = size <= sizeof bytes && process_read(process, address, bytes, size) ? size : 0;
    struct cpu_decoder *decoder = cpu_decoder_create();
    const cs_insn *decoded = decoder->instruction;
    bool has_branch = false;
    while (!has_branch && cs_disasm_iter(decoder->handle, &code, &unread, &address, decoder->instruction))
        has_branch = is_branch(decoder);
    uint64_t callee =
        has_branch && (decoded->id == X86_INS_CALL || decoded->id == X86_INS_JMP) ? find_target(process, decoded) : 0;
    cpu_decoder_destroy(decoder);
    return callee;
}

static void note_branch(struct search *search, const cs_insn *decoded, bool is_call)
{
    const struct cpu_function *function = search->function;
    uint64_t target = find_target(search->process, decoded);
    if (decoded->detail->x86.operands[0].type != X86_OP_IMM) {
        note_callee(search, target);
        /* It may be a switch in a loop. */
        if (!is_call && function->is_unknown && !goes_through_slot(decoded))
            search->first_target = MIN(search->first_target, 1);
    } else if (is_call || target - function->address >= function->size) {
        note_callee(search, target);
    } else {
        note_target(search, target);
    }
}

/* Short branches are too easily mistaken for other bytes, so these are decoded. */
static void decode_branches(struct search *search, struct cpu_decoder *decoder, const uint8_t *code, size_t size)
{
    const cs_insn *decoded = decoder->instruction;
    size_t unread = search->function->size;
    for (uint64_t address = search->function->address; address < search->function->address + size;) {
        /* Whatever follows an instruction that is not known may branch anywhere. */
        if (!cs_disasm_iter(decoder->handle, &code, &unread, &address, decoder->instruction)) {
            search->first_target = MIN(search->first_target, 1);
            search->stores = true;
            return;
        }
        if (search->function->is_unknown && reaches_past_copied_arguments(search, decoded))
            search->first_target = 0;
        note_frame_change(search, decoded);
        if (is_branch(decoder))
            note_branch(search, decoded, cs_insn_group(decoder->handle, decoded, CS_GRP_CALL));
        else
            search->stores |= stores_outside_frame(decoded);
    }
}

size_t find_first_branch_target(struct cpu_decoder *decoder, const struct process *process,
                                const struct cpu_function *function, const uint8_t *code, struct cpu_prologue *prologue)
{
    struct search search = {process, function, prologue, .first_target = prologue->site_count, .is_in_function = true};
    bool decodes_all = function->is_unknown || function->size <= SMALL_FUNCTION;
    size_t size = decodes_all ? function->size : LONGEST_PROLOGUE + FARTHEST_SHORT_BRANCH;
    decode_branches(&search, decoder, code, size);
    prologue->calls_nothing = decodes_all && !search.leaves;
    if (function->size <= SMALL_FUNCTION && !search.stores)
        memcpy(prologue->callees, search.callees, sizeof search.callees);
    cpu_visit_far_branches(code, function->size, function->address,
                           (struct cpu_branch_search){0, UINT64_MAX, note_far_branch, &search});
    search.is_in_function = false;
    for (size_t i = 0; i < search.other_part_count && search.first_target; i++)
        search_other_part(&search, search.other_parts[i]);
    return search.first_target;
}
