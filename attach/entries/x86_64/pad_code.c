#include "attach/entries/x86_64/instructions.h"

#include <sys/param.h>

/* Writing past the end, or to a target that is out of reach, only marks it as failed. */
struct assembler {
    uint8_t *code;
    uint64_t address;
    size_t size, capacity;
    bool has_failed;
};

static void emit(struct assembler *out, const void *bytes, size_t size)
{
    out->has_failed |= out->size + size > out->capacity;
    if (!out->has_failed)
        memcpy(out->code + out->size, bytes, size);
    out->size += size;
}

#define EMIT(out, ...) emit(out, (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

/* `rest` bytes of the instruction follow. */
static void emit_displacement(struct assembler *out, uint64_t target, size_t rest)
{
    int64_t distance = (int64_t)(target - (out->address + out->size + sizeof(int32_t) + rest));
    out->has_failed |= distance != (int32_t)distance;
    emit(out, &(int32_t){(int32_t)distance}, sizeof(int32_t));
}

static void emit_jump(struct assembler *out, uint64_t target)
{
    EMIT(out, OPCODE_JUMP);
    emit_displacement(out, target, 0);
}

uint64_t cpu_write_jump_opcode(uint8_t jump[CPU_JUMP_BYTES], const struct cpu_site *site, size_t shift)
{
    enum { IGNORED_PREFIX = 0x2e };
    memcpy(jump, site->bytes, CPU_JUMP_BYTES);
    memset(jump, IGNORED_PREFIX, shift);
    jump[shift] = OPCODE_JUMP;
    int32_t displacement;
    memcpy(&displacement, site->bytes + shift + 1, sizeof displacement);
    return site->address + shift + CPU_JUMP_BYTES + (uint64_t)displacement;
}

bool cpu_write_jump(uint8_t jump[CPU_JUMP_BYTES], uint64_t address, uint64_t target)
{
    struct assembler out = {jump, address, .capacity = CPU_JUMP_BYTES};
    emit_jump(&out, target);
    return !out.has_failed;
}

static void emit_undo(struct assembler *out, const struct instruction *instruction)
{
    int to = instruction->overwritten, from = instruction->copy;
    if (to >= 0) /* mov %from, %to */
        EMIT(out, (uint8_t)(0x48 | from / 8 << 2 | to / 8), 0x89, (uint8_t)(0xc0 | from % 8 << 3 | to % 8));
    if (instruction->pushed >= 8)
        EMIT(out, 0x41);
    if (instruction->pushed >= 0)
        EMIT(out, (uint8_t)(0x58 + instruction->pushed % 8)); /* pop */
    if (instruction->stack_growth) {
        EMIT(out, 0x48, 0x81, 0xc4); /* add $growth, %rsp */
        emit(out, &instruction->stack_growth, sizeof instruction->stack_growth);
    }
}

/* It returns into the function, since nothing could unwind through a pad. The real call keeps later returns predicted.
 */
static void emit_call(struct assembler *out, const struct instruction *call, uint64_t return_address)
{
    EMIT(out, OPCODE_CALL, 1, 0, 0, 0, CPU_TRAP_BYTE);
    EMIT(out, 0xc7, 0x04, 0x24); /* movl $low, (%rsp) */
    emit(out, &(uint32_t){(uint32_t)return_address}, sizeof(uint32_t));
    EMIT(out, 0xc7, 0x44, 0x24, 0x04); /* movl $high, 4(%rsp) */
    emit(out, &(uint32_t){(uint32_t)(return_address >> 32)}, sizeof(uint32_t));
    if (call->displacement_offset)
        EMIT(out, 0xff, 0x25); /* jmp *slot(%rip) */
    else
        EMIT(out, OPCODE_JUMP);
    emit_displacement(out, call->target, 0);
}

static void emit_copy(struct assembler *out, const struct cpu_instructions *instructions, size_t index)
{
    const struct instruction *instruction = &instructions->items[index];
    const uint8_t *bytes = instructions->bytes + instruction->offset;
    size_t before = instruction->displacement_offset, after = instruction->length - before - sizeof(int32_t);
    if (instruction->kind == INSTRUCTION_JUMP) {
        emit_jump(out, instruction->target);
    } else if (instruction->kind == INSTRUCTION_CALL) {
        emit_call(out, instruction, instructions->address + instruction->offset + instruction->length);
    } else if (instruction->kind == INSTRUCTION_BRANCH) {
        EMIT(out, 0x0f, 0x80 | instruction->condition);
        emit_displacement(out, instruction->target, 0);
    } else if (before) {
        emit(out, bytes, before);
        emit_displacement(out, instruction->target, after);
        emit(out, bytes + before + sizeof(int32_t), after);
    } else {
        emit(out, bytes, instruction->length);
    }
}

static void emit_way_to_hook(struct assembler *out, uint64_t words, bool keeps_registers)
{
    uint64_t binding = words + offsetof(struct pad_words, binding);
    if (keeps_registers) {
        EMIT(out, 0xff, 0x35); /* push binding(%rip) */
        emit_displacement(out, binding, 0);
        EMIT(out, 0xff, 0x25); /* jmp *register_keeping_hook(%rip) */
        emit_displacement(out, words + offsetof(struct pad_words, register_keeping_hook), 0);
    } else {
        EMIT(out, 0x4c, 0x8b, 0x0d); /* mov binding(%rip), %r9 */
        emit_displacement(out, binding, 0);
        EMIT(out, 0x41, 0xff, 0x21); /* jmp *(%r9), as a stub does */
    }
}

bool cpu_write_pad(struct planned_entry *entry, const struct cpu_prologue *prologue, size_t site)
{
    enum { ALIGNMENT = 16 };
    const struct cpu_instructions *instructions = prologue->instructions;
    struct assembler out = {entry->pad_code, entry->pad, .capacity = sizeof entry->pad_code};
    memset(entry->pad_code, 0, sizeof entry->pad_code);
    size_t taken_in = MIN(prologue->sites[site].room, sizeof prologue->sites[site].bytes);
    entry->prologue_size =
        (uint8_t)(instructions->items[site].offset + MAX(instructions->items[site].length, taken_in));
    memcpy(entry->prologue, instructions->bytes, entry->prologue_size);
    for (size_t i = site; i-- > 0;)
        emit_undo(&out, &instructions->items[i]);
    emit_way_to_hook(&out, entry->pad + sizeof entry->pad_code, entry->patch.flags & ENTRY_KEEPS_REGISTERS);

    out.size += -out.size % ALIGNMENT;
    entry->patch.original_code = out.address + out.size;
    emit(&out, ENDBR64, strlen(ENDBR64));
    for (size_t i = 0; i <= site; i++)
        emit_copy(&out, instructions, i);
    emit_jump(&out, prologue->sites[site].address + prologue->sites[site].length);
    return !out.has_failed;
}
