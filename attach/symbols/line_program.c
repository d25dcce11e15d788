#include "attach/symbols/line_program.h"

#include <dwarf.h>
#include <sys/param.h>

struct line_machine {
    struct cursor program, operand_counts;
    uint64_t instruction_size, line_range, first_special;
    int64_t line_base;
    struct line_row row;
    bool ends_sequence;
};

static bool read_header(struct line_machine *machine, struct cursor section)
{
    unsigned offset_size = 4;
    uint64_t length = cursor_unsigned(&section, offset_size);
    if (length == DWARF3_LENGTH_64_BIT) {
        offset_size = 8;
        length = cursor_unsigned(&section, offset_size);
    }
    machine->program = cursor_take(&section, length);
    uint64_t version = cursor_unsigned(&machine->program, 2);
    cursor_take(&machine->program, version >= 5 ? 2 : 0); /* The sizes of an address and a segment. */
    struct cursor header = cursor_take(&machine->program, cursor_unsigned(&machine->program, offset_size));
    machine->instruction_size = cursor_unsigned(&header, 1);
    cursor_take(&header, version >= 4 ? 2 : 1); /* Operations per instruction, and the default of is_stmt. */
    machine->line_base = (int64_t)(cursor_unsigned(&header, 1) ^ 0x80) - 0x80;
    machine->line_range = cursor_unsigned(&header, 1);
    machine->first_special = cursor_unsigned(&header, 1);
    machine->operand_counts = header;
    return machine->line_range && machine->first_special;
}

/* Returns whether the instruction emits a row. */
static bool step(struct line_machine *machine)
{
    struct cursor *program = &machine->program;
    struct line_row *row = &machine->row;
    uint64_t opcode = cursor_unsigned(program, 1);
    if (opcode >= machine->first_special) {
        row->address += (opcode - machine->first_special) / machine->line_range * machine->instruction_size;
        row->line += (opcode - machine->first_special) % machine->line_range + (uint64_t)machine->line_base;
        return true;
    }
    if (opcode == 0) {
        struct cursor extended = cursor_take(program, cursor_uleb(program));
        opcode = cursor_unsigned(&extended, 1);
        if (opcode == DW_LNE_set_address)
            row->address = cursor_unsigned(&extended, sizeof row->address);
        machine->ends_sequence = opcode == DW_LNE_end_sequence;
        return machine->ends_sequence;
    }
    if (opcode == DW_LNS_advance_pc) {
        row->address += cursor_uleb(program) * machine->instruction_size;
    } else if (opcode == DW_LNS_const_add_pc) {
        row->address += (UINT8_MAX - machine->first_special) / machine->line_range * machine->instruction_size;
    } else if (opcode == DW_LNS_fixed_advance_pc) {
        row->address += cursor_unsigned(program, 2);
    } else if (opcode == DW_LNS_advance_line) {
        row->line += cursor_sleb(program);
    } else if (opcode == DW_LNS_set_file) {
        row->file = cursor_uleb(program);
    } else {
        struct cursor counts = machine->operand_counts;
        cursor_take(&counts, opcode - 1);
        for (uint64_t count = cursor_unsigned(&counts, 1); count > 0; count--)
            cursor_uleb(program);
    }
    return opcode == DW_LNS_copy;
}

bool line_program_find(struct cursor program, uint64_t address, struct line_row *found)
{
    struct line_machine machine;
    if (!read_header(&machine, program))
        return false;
    while (cursor_has_more(&machine.program)) {
        machine.row = (struct line_row){.file = 1, .line = 1};
        machine.ends_sequence = false;
        uint64_t start = UINT64_MAX;
        while (!machine.ends_sequence && cursor_has_more(&machine.program)) {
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
