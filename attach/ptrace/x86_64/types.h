/* The types and sizes of cpu.h for x86-64. Code outside this folder uses no field but those of struct cpu_vectors. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/user.h>

#define CPU_VECTORS_ALIGNMENT UINT64_C(64)

enum { CPU_CONTINUATION_SIZE = 120 };

typedef struct user_regs_struct cpu_registers;

struct cpu_gadgets {
    uint64_t sigreturn;
    uint64_t keep_result; /* Moves a function's result to a register that `sigreturn` leaves alone, and returns. */
    size_t result_offset; /* Of that register in cpu_registers. */
    uint64_t pop_argument;
};

struct cpu_vectors {
    _Alignas(CPU_VECTORS_ALIGNMENT) unsigned char bytes[16384];
    size_t size;
};

/* A signal frame, after the return addresses that lead a function into it. */
struct cpu_frame {
    uint64_t words[42];
};
