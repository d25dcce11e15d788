#include "attach/symbols/line_program.h"

#include <dwarf.h>
#include <sys/param.h>

/* Reading past the end gives zeroes. */
struct cursor {
    const uint8_t *next, *end;
};

/* Returns the bytes that it passed over. */
static struct cursor take(struct cursor *cursor, uint64_t size)
{
    const uint8_t *start = cursor->next;
    cursor->next += MIN(size, (uint64_t)(cursor->end - start));
    return (struct cursor){start, cursor->next};
}

static uint64_t read_fixed(struct cursor *cursor, unsigned size)
{
    uint64_t value = 0;
    for (unsigned i = 0; i < size && cursor->next < cursor->end; i++)
        value |= (uint64_t)*cursor->next++ << 8 * i;
    return value;
}

static uint64_t read_leb128(struct cursor *cursor, bool is_signed)
{
    uint64_t value = 0, byte = 0x80;
    unsigned shift = 0;
    for (; byte & 0x80 && shift < 64; shift += 7) {
        byte = read_fixed(cursor, 1);
        value |= (byte & 0x7f) << shift;
    }
    return is_signed && byte & 0x40 && shift < 64 ? value | UINT64_MAX << shift : value;
}

struct machine {
    struct cursor program, operand_counts;
    uint64_t instruction_size, line_range, first_special;
    int64_t line_base;
    struct line_row row;
    bool ends_sequence;
};

static bool read_header(struct machine *machine, struct cursor section)
{
    unsigned offset_size = 4;
    uint64_t length = read_fixed(&section, offset_size);
    if (length == DWARF3_LENGTH_64_BIT) {
        offset_size = 8;
        length = read_fixed(&section, offset_size);
    }
    machine->program = take(&section, length);
    uint64_t version = read_fixed(&machine->program, 2);
    take(&machine->program, version >= 5 ? 2 : 0); /* The sizes of an address and a segment. */
    struct cursor header = take(&machine->program, read_fixed(&machine->program, offset_size));
    machine->instruction_size = read_fixed(&header, 1);
    take(&header, version >= 4 ? 2 : 1); /* Operations per instruction, and the default of is_stmt. */
    machine->line_base = (int64_t)(read_fixed(&header, 1) ^ 0x80) - 0x80;
    machine->line_range = read_fixed(&header, 1);
    machine->first_special = read_fixed(&header, 1);
    machine->operand_counts = header;
    return machine->line_range && machine->first_special;
}

/* Returns whether the instruction emits a row. */
static bool step(struct machine *machine)
{
    struct cursor *program = &machine->program;
    struct line_row *row = &machine->row;
    uint64_t opcode = read_fixed(program, 1);
    if (opcode >= machine->first_special) {
        row->address += (opcode - machine->first_special) / machine->line_range * machine->instruction_size;
        row->line += (opcode - machine->first_special) % machine->line_range + (uint64_t)machine->line_base;
        return true;
    }
    if (opcode == 0) {
        struct cursor extended = take(program, read_leb128(program, false));
        opcode = read_fixed(&extended, 1);
        if (opcode == DW_LNE_set_address)
            row->address = read_fixed(&extended, sizeof row->address);
        machine->ends_sequence = opcode == DW_LNE_end_sequence;
        return machine->ends_sequence;
    }
    if (opcode == DW_LNS_advance_pc) {
        row->address += read_leb128(program, false) * machine->instruction_size;
    } else if (opcode == DW_LNS_const_add_pc) {
        row->address += (UINT8_MAX - machine->first_special) / machine->line_range * machine->instruction_size;
    } else if (opcode == DW_LNS_fixed_advance_pc) {
        row->address += read_fixed(program, 2);
    } else if (opcode == DW_LNS_advance_line) {
        row->line += read_leb128(program, true);
    } else if (opcode == DW_LNS_set_file) {
        row->file = read_leb128(program, false);
    } else {
        struct cursor counts = machine->operand_counts;
        take(&counts, opcode - 1);
        for (uint64_t count = read_fixed(&counts, 1); count > 0; count--)
            read_leb128(program, false);
    }
    return opcode == DW_LNS_copy;
}

bool line_program_find(const uint8_t *program, size_t size, uint64_t address, struct line_row *found)
{
    struct machine machine;
    if (!read_header(&machine, (struct cursor){program, program + size}))
        return false;
    while (machine.program.next < machine.program.end) {
        machine.row = (struct line_row){.file = 1, .line = 1};
        machine.ends_sequence = false;
        uint64_t start = UINT64_MAX;
        while (!machine.ends_sequence && machine.program.next < machine.program.end) {
            if (!step(&machine))
                continue;
            if (start > 1 && start <= address && address < machine.row.address)
                return true;
            start = MIN(start, machine.row.address);
            *found = machine.row;
        }
    }
    return false;
}
