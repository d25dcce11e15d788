/* Reduces a module's DWARF call frame information at one address to a rule of a few bits. Runs in the target. */
#pragma once

#include "track/base/module.h"

/* How to get from a frame to its caller's. The caller's stack pointer is the CFA, and the return address lies below. */
enum rule_kind {
    RULE_FROM_SP = 1, /* CFA = sp + offset */
    RULE_FROM_FP,     /* CFA = fp + offset */
    RULE_GUESS,       /* Nothing describes this code, so hope that it keeps a frame pointer. */
    /* Only the slowest walk follows the kinds from here on. */
    RULE_REALIGNED,       /* The CFA is stored at fp - offset, and the caller's fp at fp. */
    RULE_FROM_BX,         /* CFA = bx + offset */
    RULE_FROM_BX_WITH_FP, /* The same, and the caller's fp is stored at fp. */
    RULE_WITHOUT_OPERANDS,
};

/* Never 0. From the low bits up: the kind, how far below the CFA fp is saved (0 if it is not), and the offset. */
typedef uint32_t unwind_rule;

enum { RULE_SAVED_FP_SHIFT = 3, RULE_OFFSET_SHIFT = 11 };

/* These are whole rules. They share a kind, because the bits of a rule have room for no more kinds. */
enum {
    RULE_SIGNAL = RULE_WITHOUT_OPERANDS | 1 << RULE_OFFSET_SHIFT,
    RULE_OUTERMOST = RULE_WITHOUT_OPERANDS | 2 << RULE_OFFSET_SHIFT,
    RULE_UNSUPPORTED = RULE_WITHOUT_OPERANDS | 3 << RULE_OFFSET_SHIFT,
};

#define RULE_KIND(rule) ((rule)&7)
#define RULE_SAVED_FP(rule) ((uintptr_t)((rule) >> RULE_SAVED_FP_SHIFT & 0xff) * 8)
#define RULE_OFFSET(rule) ((uintptr_t)((rule) >> RULE_OFFSET_SHIFT) * 8)
#define GUESSED_RULE (RULE_GUESS | 2 << RULE_SAVED_FP_SHIFT | 2 << RULE_OFFSET_SHIFT)

/* Where a function keeps its caller's value of a register. */
struct register_place {
    enum { PLACE_UNCHANGED, PLACE_AT_CFA, PLACE_AT_FP, PLACE_UNDEFINED, PLACE_UNKNOWN } kind;
    uint64_t offset;
};

/* These read nothing outside the module's segments, whatever they hold. */
unwind_rule cfi_find_rule(const struct module_layout *module, uintptr_t address);
struct register_place cfi_find_bx(const struct module_layout *module, uintptr_t address);
