/*
 * An instruction can be undone if it only saves a register, makes room on the stack, or computes a value in a register
 * that held nothing of the caller's, or nothing that another does not hold too. Running it again then gives the same
 * state.
 */
#include "attach/entries/x86_64/instructions.h"

#include "attach/process/procfs.h"

#include <stdlib.h>
#include <sys/param.h>

/* Registers have the numbers by which instructions encode them. */
enum { RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, REGISTER_COUNT = 16, NO_REGISTER = REGISTER_COUNT };
enum { CALLER_SAVED = 1 << RAX | 1 << RCX | 1 << RDX | 1 << RSI | 1 << RDI | 1 << R8 | 1 << R9 | 1 << R10 | 1 << R11 };
enum { LARGEST_FUNCTION = 1 << 20, FUNCTION_ALIGNMENT = 16 };

static const int argument_registers[CPU_ARGUMENT_REGISTERS] = {RDI, RSI, RDX, RCX, R8, R9};

/* What the instructions so far have done. A register's original is the value that the caller left in it. */
struct progress {
    int holds[REGISTER_COUNT + 1]; /* Whose original each register holds, or NO_REGISTER. */
    unsigned needed, saved;        /* A bit for each original that has been read, and each register that was pushed. */
    unsigned damaged;              /* Registers of which a part has been written. They are no copies. */
    /* These are distances below the return address: of the stack pointer, the frame pointer and each pushed word. */
    int64_t stack_depth, frame_depth, push_depths[MOST_SITES];
    size_t push_count;
    bool has_frame_pointer;
};

struct cpu_decoder *cpu_decoder_create(void)
{
    struct cpu_decoder *decoder = xcalloc(1, sizeof *decoder);
    if (cs_open(CS_ARCH_X86, CS_MODE_64, &decoder->handle) != CS_ERR_OK)
        out_of_memory();
    cs_option(decoder->handle, CS_OPT_DETAIL, CS_OPT_ON);
    decoder->instruction = xchecked(cs_malloc(decoder->handle));
    return decoder;
}

void cpu_decoder_destroy(struct cpu_decoder *decoder)
{
    cs_free(decoder->instruction, 1);
    cs_close(&decoder->handle);
    free(decoder);
}

static int number_of(x86_reg name)
{
#define OLD(x)                                                                           \
    {                                                                                    \
        X86_REG_R##x##X, X86_REG_E##x##X, X86_REG_##x##X, X86_REG_##x##L, X86_REG_##x##H \
    }
#define INDEX(x)                                                \
    {                                                           \
        X86_REG_R##x, X86_REG_E##x, X86_REG_##x, X86_REG_##x##L \
    }
#define NEW(n)                                                          \
    {                                                                   \
        X86_REG_R##n, X86_REG_R##n##D, X86_REG_R##n##W, X86_REG_R##n##B \
    }
    static const x86_reg names[REGISTER_COUNT][5] = {OLD(A),    OLD(C),    OLD(D),  OLD(B), INDEX(SP), INDEX(BP),
                                                     INDEX(SI), INDEX(DI), NEW(8),  NEW(9), NEW(10),   NEW(11),
                                                     NEW(12),   NEW(13),   NEW(14), NEW(15)};
    for (int number = 0; name != X86_REG_INVALID && number < REGISTER_COUNT; number++)
        for (size_t i = 0; i < LENGTH_OF(*names); i++)
            if (names[number][i] == name)
                return number;
    return NO_REGISTER;
}

static int register_in(const cs_x86_op *operand)
{
    return operand->type == X86_OP_REG ? number_of(operand->reg) : NO_REGISTER;
}

static void note_read(struct progress *progress, int number)
{
    progress->needed |= 1U << progress->holds[number];
}

static int find_other_holder(const struct progress *progress, int number)
{
    for (int other = 0; other < REGISTER_COUNT; other++)
        if (other != number && !(progress->damaged >> other & 1) && progress->holds[other] == progress->holds[number])
            return other;
    return NO_REGISTER;
}

/* `holds` is what the register holds afterwards. A write to a part of it leaves most of what it held. */
static bool note_write(struct progress *progress, struct instruction *instruction, int number, int holds, bool is_whole)
{
    if (number == RSP || number == NO_REGISTER || !((CALLER_SAVED | progress->saved) >> number & 1))
        return false;
    int lost = progress->holds[number], other = find_other_holder(progress, number);
    /* A saved register's own original is popped. */
    bool is_needed =
        lost != NO_REGISTER && progress->needed >> lost & 1 && (lost != number || CALLER_SAVED >> number & 1);
    if (is_needed && (other == NO_REGISTER || !is_whole || instruction->overwritten >= 0))
        return false;
    if (is_needed) {
        instruction->overwritten = number;
        instruction->copy = other;
    }
    progress->holds[number] = is_whole ? holds : lost;
    progress->damaged = (progress->damaged & ~(1U << number)) | (unsigned)!is_whole << number;
    progress->has_frame_pointer &= number != RBP;
    return true;
}

/* A word that was pushed does not count, since undoing the push reads it. */
static bool is_in_own_frame(const struct progress *progress, const cs_x86_op *operand)
{
    const x86_op_mem *memory = &operand->mem;
    bool is_by_frame_pointer = memory->base == X86_REG_RBP && progress->has_frame_pointer;
    int64_t start = memory->disp - (is_by_frame_pointer ? progress->frame_depth : progress->stack_depth),
            end = start + operand->size;
    for (size_t i = 0; i < progress->push_count; i++)
        if (end > -progress->push_depths[i] && start < (int64_t)sizeof(uint64_t) - progress->push_depths[i])
            return false;
    return memory->index == X86_REG_INVALID && memory->segment == X86_REG_INVALID && end <= 0 &&
           (memory->base == X86_REG_RSP || is_by_frame_pointer);
}

static bool can_undo_stack_change(struct progress *progress, const cs_insn *decoded, struct instruction *instruction)
{
    const cs_x86_op *operands = decoded->detail->x86.operands;
    if (operands[0].size != sizeof(uint64_t))
        return false;
    if (decoded->id == X86_INS_PUSH) {
        instruction->pushed = register_in(&operands[0]);
        progress->saved |= 1U << instruction->pushed;
        progress->stack_depth += (int64_t)sizeof(uint64_t);
        progress->push_depths[progress->push_count++] = progress->stack_depth;
        return instruction->pushed != NO_REGISTER && instruction->pushed != RSP;
    }
    if (decoded->detail->x86.op_count != 2 || (decoded->id != X86_INS_SUB && decoded->id != X86_INS_ADD) ||
        operands[1].type != X86_OP_IMM)
        return false;
    int64_t growth = decoded->id == X86_INS_SUB ? operands[1].imm : -operands[1].imm;
    progress->stack_depth += instruction->stack_growth = (int32_t)growth;
    return growth > 0 && growth <= INT32_MAX;
}

/* By what it does with its first operand. It only reads the others. */
enum operation { OPERATION_OTHER, OPERATION_COPIES, OPERATION_COMPARES, OPERATION_COMPUTES, OPERATION_MULTIPLIES };

static enum operation classify(const cs_insn *decoded)
{
    const uint8_t *opcode = decoded->detail->x86.opcode;
    if (opcode[0] == 0x0f && opcode[1] >> 4 == 9) /* setcc */
        return OPERATION_COPIES;
    if (opcode[0] == 0x0f && opcode[1] >> 4 == 4) /* cmovcc */
        return OPERATION_COMPUTES;
    switch (decoded->id) {
    case X86_INS_MUL:
        return decoded->detail->x86.operands[0].size >= sizeof(uint32_t) ? OPERATION_MULTIPLIES : OPERATION_OTHER;
    case X86_INS_IMUL:
        return decoded->detail->x86.op_count > 1 ? OPERATION_COMPUTES : OPERATION_OTHER;
    case X86_INS_MOV:
    case X86_INS_MOVABS:
    case X86_INS_MOVZX:
    case X86_INS_MOVSX:
    case X86_INS_MOVSXD:
    case X86_INS_LEA:
        return OPERATION_COPIES;
    case X86_INS_CMP:
    case X86_INS_TEST:
        return OPERATION_COMPARES;
    case X86_INS_ADD:
    case X86_INS_SUB:
    case X86_INS_AND:
    case X86_INS_OR:
    case X86_INS_XOR:
    case X86_INS_SHL:
    case X86_INS_SHR:
    case X86_INS_SAR:
    case X86_INS_NEG:
    case X86_INS_NOT:
    case X86_INS_INC:
    case X86_INS_DEC:
        return OPERATION_COMPUTES;
    default:
        return OPERATION_OTHER;
    }
}

static bool can_undo(struct progress *progress, const cs_insn *decoded, struct instruction *instruction)
{
    const cs_x86 *detail = &decoded->detail->x86;
    const cs_x86_op *first = &detail->operands[0], *second = &detail->operands[1];
    if (decoded->id == X86_INS_NOP)
        return true;
    enum operation operation = classify(decoded);
    int destination = register_in(first);
    if (decoded->id == X86_INS_PUSH || (operation == OPERATION_COMPUTES && destination == RSP))
        return can_undo_stack_change(progress, decoded, instruction);
    if (operation == OPERATION_OTHER)
        return false;

    bool has_same_twice =
        destination != NO_REGISTER && detail->op_count == 2 && second->type == X86_OP_REG && first->reg == second->reg;
    bool is_whole = first->size >= sizeof(uint32_t), clears = decoded->id == X86_INS_XOR && has_same_twice && is_whole;
    for (const cs_x86_op *operand = first; operand < first + detail->op_count && !clears; operand++) {
        if (operand->type == X86_OP_MEM) {
            note_read(progress, number_of(operand->mem.base));
            note_read(progress, number_of(operand->mem.index));
        } else if (operand != first || operation != OPERATION_COPIES) {
            note_read(progress, register_in(operand));
        }
    }
    if (operation == OPERATION_COMPARES)
        return true;
    if (operation == OPERATION_MULTIPLIES) {
        note_read(progress, RAX);
        return note_write(progress, instruction, RAX, NO_REGISTER, true) &&
               note_write(progress, instruction, RDX, NO_REGISTER, true);
    }
    if (first->type == X86_OP_MEM)
        return decoded->id == X86_INS_MOV && is_in_own_frame(progress, first);
    int source = decoded->id == X86_INS_MOV && first->size == sizeof(uint64_t) ? register_in(second) : NO_REGISTER;
    bool is_undone = note_write(progress, instruction, destination,
                                progress->damaged >> source & 1 ? NO_REGISTER : progress->holds[source], is_whole);
    if (decoded->id == X86_INS_MOV && first->reg == X86_REG_RBP && second->type == X86_OP_REG) {
        progress->has_frame_pointer = second->reg == X86_REG_RSP;
        progress->frame_depth = progress->stack_depth;
    }
    return is_undone;
}

/* Fails for an instruction that would not do the same in a pad. */
static bool describe(const struct cpu_decoder *decoder, struct instruction *instruction)
{
    const cs_insn *decoded = decoder->instruction;
    const cs_x86 *detail = &decoded->detail->x86;
    if (decoded->id == X86_INS_CALL && detail->operands[0].type == X86_OP_IMM) {
        instruction->kind = INSTRUCTION_CALL;
        instruction->target = (uint64_t)detail->operands[0].imm;
        return true;
    }
    if (decoded->id == X86_INS_CALL && detail->operands[0].type == X86_OP_MEM &&
        detail->operands[0].mem.base == X86_REG_RIP && detail->operands[0].mem.segment == X86_REG_INVALID)
        instruction->kind = INSTRUCTION_CALL;
    else if (cs_insn_group(decoder->handle, decoded, CS_GRP_CALL) ||
             cs_insn_group(decoder->handle, decoded, CS_GRP_INT) || decoded->id == X86_INS_XBEGIN ||
             decoded->id == X86_INS_UD2)
        return false;
    bool is_jump = cs_insn_group(decoder->handle, decoded, CS_GRP_JUMP) ||
                   cs_insn_group(decoder->handle, decoded, CS_GRP_BRANCH_RELATIVE);
    if (is_jump && detail->operands[0].type == X86_OP_IMM) {
        uint8_t opcode = detail->opcode[0] == 0x0f ? detail->opcode[1] : detail->opcode[0];
        instruction->kind = decoded->id == X86_INS_JMP ? INSTRUCTION_JUMP : INSTRUCTION_BRANCH;
        instruction->target = (uint64_t)detail->operands[0].imm;
        instruction->condition = opcode & 0xf;
        return decoded->id == X86_INS_JMP || opcode >> 4 == 7 || opcode >> 4 == 8;
    }
    for (const cs_x86_op *operand = detail->operands; operand < detail->operands + detail->op_count; operand++) {
        if (operand->type != X86_OP_MEM || (operand->mem.base != X86_REG_RIP && operand->mem.base != X86_REG_EIP))
            continue;
        int32_t displacement = (int32_t)operand->mem.disp;
        instruction->displacement_offset = detail->encoding.disp_offset;
        instruction->target = decoded->address + decoded->size + (uint64_t)operand->mem.disp;
        return operand->mem.base == X86_REG_RIP && instruction->displacement_offset &&
               instruction->displacement_offset + sizeof displacement <= decoded->size &&
               memcmp(decoded->bytes + instruction->displacement_offset, &displacement, sizeof displacement) == 0;
    }
    return true;
}

/* The function's size, with the padding that follows it. A jump may take in bytes of that, but of no other function. */
static size_t size_with_padding(struct cpu_decoder *decoder, const struct cpu_function *function, const uint8_t *code)
{
    const uint8_t *next = code + function->size;
    uint64_t address = function->address + function->size;
    size_t left = -address % FUNCTION_ALIGNMENT, size = function->size;
    while (cs_disasm_iter(decoder->handle, &next, &left, &address, decoder->instruction) &&
           (decoder->instruction->id == X86_INS_NOP || decoder->instruction->id == X86_INS_INT3))
        size += decoder->instruction->size;
    return size;
}

/* Whether a branch leads to a return with nothing stored or called on the way. Such a call can go unseen. */
static bool leads_to_return(struct cpu_decoder *decoder, const struct cpu_function *function, const uint8_t *code,
                            uint64_t address)
{
    enum { LONGEST_WAY = 16 };
    const cs_insn *decoded = decoder->instruction;
    size_t offset = address - function->address, left = offset < function->size ? function->size - offset : 0;
    const uint8_t *next = left ? code + offset : code;
    for (int i = 0; i < LONGEST_WAY && cs_disasm_iter(decoder->handle, &next, &left, &address, decoder->instruction);
         i++) {
        if (decoded->id == X86_INS_RET)
            return true;
        bool is_known = classify(decoded) != OPERATION_OTHER || decoded->id == X86_INS_POP;
        if (decoded->id != X86_INS_NOP && decoded->id != X86_INS_LEAVE &&
            !(is_known && decoded->detail->x86.operands[0].type == X86_OP_REG))
            break;
    }
    return false;
}

static void find_sites(struct cpu_prologue *prologue, struct cpu_decoder *decoder, const struct cpu_function *function,
                       const uint8_t *code)
{
    struct progress progress = {0};
    for (int number = 0; number <= REGISTER_COUNT; number++)
        progress.holds[number] = number == RSP ? NO_REGISTER : number;
    for (size_t i = 0; i < function->arguments; i++)
        note_read(&progress, argument_registers[i]);
    size_t skipped =
        function->size > strlen(ENDBR64) && memcmp(code, ENDBR64, strlen(ENDBR64)) == 0 ? strlen(ENDBR64) : 0;
    size_t left = MIN(function->size, LONGEST_PROLOGUE - sizeof prologue->sites->bytes) - skipped,
           room = size_with_padding(decoder, function, code);
    const uint8_t *next = code + skipped;
    uint64_t address = function->address + skipped;
    /* A debugger stops after the frame pointer is set, after the frame is made, or after the arguments are stored in
     * it. */
    uint64_t breakpoints[3] = {0};
    for (bool goes_on = true; goes_on && prologue->site_count < MOST_SITES;) {
        struct instruction *instruction = &prologue->instructions->items[prologue->site_count];
        *instruction = (struct instruction){.offset = (size_t)(next - code), .pushed = -1, .overwritten = -1};
        if (instruction->offset + CPU_JUMP_BYTES > room ||
            !cs_disasm_iter(decoder->handle, &next, &left, &address, decoder->instruction) ||
            !describe(decoder, instruction))
            break;
        instruction->length = decoder->instruction->size;
        struct cpu_site *site = &prologue->sites[prologue->site_count++];
        *site = (struct cpu_site){function->address + instruction->offset, instruction->length,
                                  .room = room - instruction->offset, .is_call = instruction->kind == INSTRUCTION_CALL};
        memcpy(site->bytes, code + instruction->offset, sizeof site->bytes);
        if (instruction->kind == INSTRUCTION_BRANCH) {
            goes_on = !function->resizes && leads_to_return(decoder, function, code, instruction->target);
            continue;
        }
        goes_on = can_undo(&progress, decoder->instruction, instruction);
        if (!breakpoints[0] && progress.has_frame_pointer)
            breakpoints[0] = address;
        if (instruction->pushed >= 0 || instruction->stack_growth)
            breakpoints[1] = address;
        if (progress.has_frame_pointer && decoder->instruction->id == X86_INS_MOV &&
            decoder->instruction->detail->x86.operands[0].type == X86_OP_MEM)
            breakpoints[2] = address;
    }
    for (struct cpu_site *site = prologue->sites; site < prologue->sites + prologue->site_count; site++)
        for (size_t i = 0; i < LENGTH_OF(breakpoints); i++)
            if (site->address < breakpoints[i])
                site->room = MIN(site->room, breakpoints[i] - site->address);
}

static bool has_shadow_stack(const struct process *process)
{
    char *status = procfs_read(process->directory, "status");
    bool has_one = procfs_shows_shadow_stack(status);
    free(status);
    return has_one;
}

void cpu_prologue_init(struct cpu_prologue *prologue, struct cpu_decoder *decoder, const struct process *process,
                       const struct cpu_function *function, const struct entry_patches *patches)
{
    *prologue = (struct cpu_prologue){.instructions = xcalloc(1, sizeof *prologue->instructions)};
    uint8_t *code = function->size <= LARGEST_FUNCTION ? xcalloc(function->size + LONGEST_PROLOGUE, 1) : NULL;
    if (code && process_read(process, function->address, code,
                             function->size + -(function->address + function->size) % FUNCTION_ALIGNMENT)) {
        for (const struct entry_patch *patch = patches->items; patch < patches->items + patches->count; patch++) {
            uint64_t offset = patch->site - function->address;
            if (offset < function->size && memcmp(code + offset, patch->patched, CPU_JUMP_BYTES) == 0)
                memcpy(code + offset, patch->original, CPU_JUMP_BYTES);
        }
        prologue->instructions->address = function->address;
        memcpy(prologue->instructions->bytes, code, LONGEST_PROLOGUE);
        find_sites(prologue, decoder, function, code);
        prologue->site_count = find_first_branch_target(decoder, process, function, code, prologue);
        /* A pad changes the return address of a call that it makes. Only the last site can be one. */
        if (prologue->site_count && prologue->sites[prologue->site_count - 1].is_call && has_shadow_stack(process))
            prologue->site_count--;
    }
    free(code);
}

void cpu_prologue_deinit(struct cpu_prologue *prologue)
{
    free(prologue->instructions);
}
