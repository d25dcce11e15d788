/* Walks a stopped thread's stack with libunwind, taking the unwind tables from the process's memory. */
#pragma once

#include "attach/process/program.h"
#include "attach/ptrace/cpu.h"

struct backtrace;

/* The program must outlive it. */
struct backtrace *backtrace_create(const struct program *program);
void backtrace_destroy(struct backtrace *backtrace);

/* The registers must last for the walk. */
void backtrace_begin(struct backtrace *backtrace, const cpu_registers *registers);

/*
 * Gives the instruction pointer, then each return address. It never guesses: the walk ends with the first frame that
 * has no unwind table, as in generated code.
 */
bool backtrace_next(struct backtrace *backtrace, uint64_t *address);
