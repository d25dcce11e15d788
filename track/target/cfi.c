#include "track/target/cfi.h"

#include "track/base/dwarf_cursor.h"
#include "track/base/system.h"

/* dwarf.h has these too, but the library is built with glibc's headers alone. */
enum instruction {
    CFA_NOP,
    CFA_SET_LOC,
    CFA_ADVANCE_LOC1,
    CFA_ADVANCE_LOC2,
    CFA_ADVANCE_LOC4,
    CFA_OFFSET_EXTENDED,
    CFA_RESTORE_EXTENDED,
    CFA_UNDEFINED,
    CFA_SAME_VALUE,
    CFA_REGISTER,
    CFA_REMEMBER_STATE,
    CFA_RESTORE_STATE,
    CFA_DEF_CFA,
    CFA_DEF_CFA_REGISTER,
    CFA_DEF_CFA_OFFSET,
    CFA_DEF_CFA_EXPRESSION,
    CFA_EXPRESSION,
    CFA_OFFSET_EXTENDED_SF,
    CFA_DEF_CFA_SF,
    CFA_DEF_CFA_OFFSET_SF,
    CFA_VAL_OFFSET,
    CFA_VAL_OFFSET_SF,
    CFA_VAL_EXPRESSION,
    CFA_GNU_ARGS_SIZE = 0x2e,
    /* These keep an operand in their low six bits. */
    CFA_ADVANCE_LOC = 0x40,
    CFA_OFFSET = 0x80,
    CFA_RESTORE = 0xc0,
};

enum { OP_DEREF = 0x06, OP_BREG0 = 0x70, MAX_REMEMBERED_ROWS = 4 };

/* Stand-ins for the CFA's register. */
enum { CFA_STORED_NEAR_FP = 1000, CFA_UNKNOWN };

/* The registers whose places are followed. All others share the last. */
enum column { COLUMN_FP, COLUMN_BX, COLUMN_RETURN_ADDRESS, COLUMN_OTHER, COLUMN_COUNT };

struct cfi_row {
    uint64_t cfa_register, cfa_offset;
    struct register_place places[COLUMN_COUNT];
};

/* What a CIE and an FDE say together of one function. */
struct description {
    uint64_t code_alignment, data_alignment, pointer_encoding;
    bool has_augmentation_data, is_signal_frame;
    uint64_t start, size;
    struct cursor common_instructions, instructions;
};

static struct cursor cursor_at(const struct module_layout *module, uintptr_t address)
{
    for (size_t i = 0; i < module->segment_count; i++) {
        uintptr_t start = module->bias + module->segments[i].vaddr;
        if (address - start < module->segments[i].size)
            return (struct cursor){address, start + module->segments[i].size, false};
    }
    return (struct cursor){.failed = true};
}

static struct cursor entry_at(const struct module_layout *module, uintptr_t address)
{
    struct cursor cursor = cursor_at(module, address);
    return cursor_take(&cursor, cursor_unsigned(&cursor, 4));
}

/* The FDE of the last function that starts at or before the address, or 0. */
static uintptr_t search_header(const struct module_layout *module, uintptr_t address)
{
    struct cursor header = cursor_at(module, module->eh_frame_hdr);
    uint64_t version = cursor_unsigned(&header, 1), section_encoding = cursor_unsigned(&header, 1);
    uint64_t count_encoding = cursor_unsigned(&header, 1), table_encoding = cursor_unsigned(&header, 1);
    cursor_pointer(&header, section_encoding);
    uint64_t count = (uint32_t)cursor_pointer(&header, count_encoding);
    struct cursor table = cursor_take(&header, count * 8);
    if (table.failed || version != 1 || table_encoding != (POINTER_FROM_HEADER | POINTER_S32))
        return 0;

    uintptr_t found = 0;
    for (uint64_t low = 0, high = count; low < high;) {
        uint64_t middle = (low + high) / 2;
        struct cursor entry = {table.at + middle * 8, table.end, false};
        if (module->eh_frame_hdr + cursor_pointer(&entry, POINTER_S32) <= address) {
            found = module->eh_frame_hdr + cursor_pointer(&entry, POINTER_S32);
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return found;
}

static void read_cie(struct cursor cie, struct description *description)
{
    cie.failed |= cursor_unsigned(&cie, 4) != 0;
    uint64_t version = cursor_unsigned(&cie, 1);
    struct cursor letters = cie;
    while (cursor_unsigned(&cie, 1)) {
    }
    description->code_alignment = cursor_uleb(&cie);
    description->data_alignment = cursor_sleb(&cie);
    uint64_t return_register = version == 1 ? cursor_unsigned(&cie, 1) : cursor_uleb(&cie);
    cie.failed |= return_register != DWARF_RETURN_ADDRESS;

    struct cursor data = {0};
    for (uint64_t letter; (letter = cursor_unsigned(&letters, 1));) {
        if (letter == 'z') {
            description->has_augmentation_data = true;
            data = cursor_take(&cie, cursor_uleb(&cie));
        } else if (letter == 'R') {
            description->pointer_encoding = cursor_unsigned(&data, 1);
        } else if (letter == 'P') {
            cursor_pointer(&data, cursor_unsigned(&data, 1));
        } else if (letter == 'L') {
            cursor_unsigned(&data, 1);
        } else if (letter == 'S') {
            description->is_signal_frame = true;
        } else {
            cie.failed = true;
        }
    }
    cie.failed |= data.failed;
    description->common_instructions = cie;
}

static bool describe(const struct module_layout *module, uintptr_t address, struct description *description)
{
    struct cursor fde = entry_at(module, search_header(module, address));
    uintptr_t here = fde.at;
    read_cie(entry_at(module, here - cursor_unsigned(&fde, 4)), description);
    description->start = cursor_pointer(&fde, description->pointer_encoding);
    description->size = cursor_pointer(&fde, description->pointer_encoding & POINTER_FORMAT_MASK);
    if (description->has_augmentation_data)
        cursor_take(&fde, cursor_uleb(&fde));
    description->instructions = fde;
    return !fde.failed && !description->common_instructions.failed && address - description->start < description->size;
}

static enum column column_of(uint64_t dwarf_register)
{
    switch (dwarf_register) {
    case DWARF_FP:
        return COLUMN_FP;
    case DWARF_BX:
        return COLUMN_BX;
    case DWARF_RETURN_ADDRESS:
        return COLUMN_RETURN_ADDRESS;
    default:
        return COLUMN_OTHER;
    }
}

/* The only expressions that compilers put around a call: fp plus an offset, dereferenced or not. */
static bool read_fp_expression(struct cursor *code, bool dereferenced, uint64_t *offset)
{
    struct cursor expression = cursor_take(code, cursor_uleb(code));
    if (cursor_unsigned(&expression, 1) != OP_BREG0 + DWARF_FP)
        return false;
    *offset = cursor_sleb(&expression);
    if (dereferenced && cursor_unsigned(&expression, 1) != OP_DEREF)
        return false;
    return !expression.failed && !cursor_has_more(&expression);
}

static void apply_to_register(struct cursor *code, uint64_t instruction, uint64_t dwarf_register,
                              const struct description *description, const struct cfi_row *initial, struct cfi_row *row)
{
    struct register_place place = {PLACE_UNKNOWN, 0};
    switch (instruction) {
    case CFA_OFFSET:
    case CFA_OFFSET_EXTENDED:
    case CFA_OFFSET_EXTENDED_SF:
        place.kind = PLACE_AT_CFA;
        place.offset = cursor_leb(code, instruction == CFA_OFFSET_EXTENDED_SF) * description->data_alignment;
        break;
    case CFA_RESTORE:
    case CFA_RESTORE_EXTENDED:
        place = initial->places[column_of(dwarf_register)];
        break;
    case CFA_UNDEFINED:
        place.kind = PLACE_UNDEFINED;
        break;
    case CFA_SAME_VALUE:
        place.kind = PLACE_UNCHANGED;
        break;
    case CFA_EXPRESSION:
        if (read_fp_expression(code, false, &place.offset))
            place.kind = PLACE_AT_FP;
        break;
    case CFA_VAL_EXPRESSION:
        cursor_take(code, cursor_uleb(code));
        break;
    case CFA_REGISTER:
    case CFA_VAL_OFFSET:
    case CFA_VAL_OFFSET_SF:
        cursor_uleb(code);
        break;
    default:
        code->failed = true;
    }
    row->places[column_of(dwarf_register)] = place;
}

/* Runs instructions until they have described the address. */
static bool run(struct cursor code, const struct description *description, uintptr_t address, struct cfi_row *row)
{
    const struct cfi_row initial = *row;
    struct cfi_row remembered[MAX_REMEMBERED_ROWS];
    size_t remembered_count = 0;
    for (uint64_t location = description->start; location <= address && cursor_has_more(&code);) {
        uint64_t byte = cursor_unsigned(&code, 1), instruction = byte & 0xc0 ? byte & 0xc0 : byte;
        switch (instruction) {
        case CFA_NOP:
            break;
        case CFA_GNU_ARGS_SIZE:
            cursor_uleb(&code);
            break;
        case CFA_SET_LOC:
            location = cursor_pointer(&code, description->pointer_encoding);
            break;
        case CFA_ADVANCE_LOC:
            location += (byte & 0x3f) * description->code_alignment;
            break;
        case CFA_ADVANCE_LOC1:
        case CFA_ADVANCE_LOC2:
        case CFA_ADVANCE_LOC4:
            location += cursor_unsigned(&code, (size_t)1 << (byte - CFA_ADVANCE_LOC1)) * description->code_alignment;
            break;
        case CFA_REMEMBER_STATE:
            if (remembered_count == MAX_REMEMBERED_ROWS)
                return false;
            remembered[remembered_count++] = *row;
            break;
        case CFA_RESTORE_STATE:
            if (remembered_count == 0)
                return false;
            *row = remembered[--remembered_count];
            break;
        case CFA_DEF_CFA:
            row->cfa_register = cursor_uleb(&code);
            row->cfa_offset = cursor_uleb(&code);
            break;
        case CFA_DEF_CFA_SF:
            row->cfa_register = cursor_uleb(&code);
            row->cfa_offset = cursor_sleb(&code) * description->data_alignment;
            break;
        case CFA_DEF_CFA_REGISTER:
            row->cfa_register = cursor_uleb(&code);
            break;
        case CFA_DEF_CFA_OFFSET:
            row->cfa_offset = cursor_uleb(&code);
            break;
        case CFA_DEF_CFA_OFFSET_SF:
            row->cfa_offset = cursor_sleb(&code) * description->data_alignment;
            break;
        case CFA_DEF_CFA_EXPRESSION:
            row->cfa_register = read_fp_expression(&code, true, &row->cfa_offset) ? CFA_STORED_NEAR_FP : CFA_UNKNOWN;
            break;
        default:
            apply_to_register(&code, instruction, byte & 0xc0 ? byte & 0x3f : cursor_uleb(&code), description, &initial,
                              row);
        }
    }
    return !code.failed;
}

static unwind_rule pack(enum rule_kind kind, uint64_t offset, uint64_t saved_fp)
{
    unwind_rule rule = (unwind_rule)(kind | saved_fp / 8 << RULE_SAVED_FP_SHIFT | offset / 8 << RULE_OFFSET_SHIFT);
    return offset && RULE_OFFSET(rule) == offset && RULE_SAVED_FP(rule) == saved_fp ? rule : RULE_UNSUPPORTED;
}

static unwind_rule reduce(const struct cfi_row *row)
{
    const struct register_place fp = row->places[COLUMN_FP], return_address = row->places[COLUMN_RETURN_ADDRESS];
    if (return_address.kind == PLACE_UNDEFINED)
        return RULE_OUTERMOST;
    if (return_address.kind != PLACE_AT_CFA || -return_address.offset != RETURN_ADDRESS_DISTANCE ||
        fp.kind == PLACE_UNKNOWN)
        return RULE_UNSUPPORTED;
    if (fp.kind == PLACE_AT_FP) {
        if (fp.offset == 0 && row->cfa_register == CFA_STORED_NEAR_FP)
            return pack(RULE_REALIGNED, -row->cfa_offset, 0);
        if (fp.offset == 0 && row->cfa_register == DWARF_BX)
            return pack(RULE_FROM_BX_WITH_FP, row->cfa_offset, 0);
        return RULE_UNSUPPORTED;
    }
    switch (row->cfa_register) {
    case DWARF_SP:
        return pack(RULE_FROM_SP, row->cfa_offset, -fp.offset);
    case DWARF_FP:
        return pack(RULE_FROM_FP, row->cfa_offset, -fp.offset);
    case DWARF_BX:
        return pack(RULE_FROM_BX, row->cfa_offset, -fp.offset);
    default:
        return RULE_UNSUPPORTED;
    }
}

static bool find_row(const struct description *description, uintptr_t address, struct cfi_row *row)
{
    *row = (struct cfi_row){.cfa_register = CFA_UNKNOWN};
    return run(description->common_instructions, description, address, row) &&
           run(description->instructions, description, address, row);
}

unwind_rule cfi_find_rule(const struct module_layout *module, uintptr_t address)
{
    struct description description = {0};
    if (!describe(module, address, &description))
        return GUESSED_RULE;
    if (description.is_signal_frame)
        return RULE_SIGNAL;
    struct cfi_row row;
    return find_row(&description, address, &row) ? reduce(&row) : RULE_UNSUPPORTED;
}

struct register_place cfi_find_bx(const struct module_layout *module, uintptr_t address)
{
    struct description description = {0};
    struct cfi_row row;
    /* glibc's _dl_tlsdesc_dynamic bases its frame on bx, and does not say where it has put the caller's. */
    if (!describe(module, address, &description) || !find_row(&description, address, &row) ||
        (row.cfa_register == DWARF_BX && row.places[COLUMN_BX].kind == PLACE_UNCHANGED))
        return (struct register_place){PLACE_UNKNOWN, 0};
    return row.places[COLUMN_BX];
}
