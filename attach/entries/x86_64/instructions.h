/* The first instructions of a function, as far as a pad has to know them. */
#pragma once

#include "attach/entries/cpu.h"

#include <capstone/capstone.h>

enum {
    OPCODE_CALL = 0xe8,
    OPCODE_JUMP = 0xe9,
};

#define ENDBR64 "\xf3\x0f\x1e\xfa"

struct cpu_decoder {
    csh handle;
    cs_insn *instruction;
};

struct instruction {
    enum { INSTRUCTION_PLAIN, INSTRUCTION_JUMP, INSTRUCTION_BRANCH, INSTRUCTION_CALL } kind;
    size_t offset, length;
    uint8_t condition;          /* Of a branch. */
    size_t displacement_offset; /* Of an operand that is relative to the instruction, or 0. */
    uint64_t target;            /* Of that operand, or of the jump, branch or call. */
    int pushed;                 /* The register's number, or -1. */
    int overwritten, copy;      /* A register that loses a value which is needed, or -1, and another that has it. */
    int32_t stack_growth;       /* By other means. */
};

/* Each is a site, and has the same place among them. */
struct cpu_instructions {
    uint64_t address;
    uint8_t bytes[LONGEST_PROLOGUE];
    struct instruction items[MOST_SITES];
};

/* The lowest site, as an index, that something other than a call can lead to. Otherwise the number of sites. It also
 * fills in what the prologue says of the function's calls. A function with more arguments than a hook passes on gets 0.
 */
size_t find_first_branch_target(struct cpu_decoder *decoder, const struct process *process,
                                const struct cpu_function *function, const uint8_t *code,
                                struct cpu_prologue *prologue);
