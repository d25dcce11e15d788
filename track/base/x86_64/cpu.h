/* All that track/ and inject/ know of the CPU. Another CPU gets a folder with a file of this name. */
#pragma once

#include <elf.h>
#include <linux/audit.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/ucontext.h>

enum {
    PAGE_BYTES = 4096,
    HUGE_PAGE_BYTES = 2 << 20,
    CACHE_LINE = 64,

    /* Code lies below this, unless a program asks the kernel for more. */
    ADDRESS_BITS = 47,

    /* A call leaves its return address this far below the caller's stack pointer, which DWARF calls the CFA. */
    RETURN_ADDRESS_DISTANCE = 8,
    STACK_ALIGNMENT = 16,

    CPU_ARGUMENT_REGISTERS = 6,
    CPU_CALLER_SAVED_REGISTERS = 9,
    CPU_RESULT_REGISTER = 6, /* Its place among those. */

    CPU_JUMP_BYTES = 5,
    CPU_TRAP_BYTE = 0xcc,

    DWARF_BX = 3, /* A few functions base their frame on it, such as the loader's trampolines. */
    DWARF_FP = 6,
    DWARF_SP = 7,
    DWARF_RETURN_ADDRESS = 16,

    RELOCATION_CALL = R_X86_64_JUMP_SLOT,
    RELOCATION_ADDRESS = R_X86_64_GLOB_DAT,
    RELOCATION_DATA = R_X86_64_64,
    RELOCATION_COPY = R_X86_64_COPY,

    SMALLEST_SIGNAL_FRAME = 1024,
    /* Where a signal frame keeps the interrupted registers, counted from the stack pointer of its trampoline. */
    SIGNAL_FRAME_IP = offsetof(ucontext_t, uc_mcontext.gregs[REG_RIP]),
    SIGNAL_FRAME_SP = offsetof(ucontext_t, uc_mcontext.gregs[REG_RSP]),
    SIGNAL_FRAME_FP = offsetof(ucontext_t, uc_mcontext.gregs[REG_RBP]),
    SIGNAL_FRAME_BX = offsetof(ucontext_t, uc_mcontext.gregs[REG_RBX]),
};

/* The kernel's name for the clock that cpu_counter() reads. */
#define CPU_COUNTER_CLOCKSOURCE "tsc"

#define CPU_VDSO_CLOCK_GETTIME "__vdso_clock_gettime"

/* What a seccomp filter is told the CPU is. */
#define CPU_AUDIT_ARCHITECTURE AUDIT_ARCH_X86_64

/* What a library for LD_AUDIT defines to watch calls through the PLT. */
#define CPU_AUDIT_PLT_ENTER "la_x86_64_gnu_pltenter"
#define CPU_AUDIT_PLT_EXIT "la_x86_64_gnu_pltexit"

/* The registers that unwinding follows. */
struct registers {
    uintptr_t ip, sp, fp;
};

/* Those of the function that called the one this is written in, as they will be on return. */
#define CALLER_REGISTERS()                                                \
    ((struct registers){.ip = (uintptr_t)__builtin_return_address(0),     \
                        .sp = (uintptr_t)__builtin_frame_address(0) + 16, \
                        .fp = *(uintptr_t *)__builtin_frame_address(0)})

/* Where the return address into a frame lies, given that frame's stack pointer. */
static inline uintptr_t cpu_return_address_slot(uintptr_t sp)
{
    return sp - RETURN_ADDRESS_DISTANCE;
}

static inline uintptr_t cpu_return_address(uintptr_t sp)
{
    return *(const uintptr_t *)cpu_return_address_slot(sp);
}

/* A virtual machine may lack the instruction that cpu_counter() uses, though its kernel trusts the counter. */
static inline bool cpu_has_counter(void)
{
    enum { RDTSCP_BIT = 27 };
    uint32_t leaf = 0x80000001, features;
    __asm__("cpuid" : "+a"(leaf), "=d"(features) : : "rbx", "rcx");
    return features >> RDTSCP_BIT & 1;
}

/* Waits for all earlier loads, then reads a counter that all CPUs share. */
static inline uint64_t cpu_counter(uint32_t *cpu)
{
    uint32_t low, high, cpu_and_node;
    __asm__ volatile("rdtscp" : "=a"(low), "=d"(high), "=c"(cpu_and_node) : : "memory");
    *cpu = cpu_and_node & 0xfff;
    return (uint64_t)high << 32 | low;
}

/* Zero, but not before `value` is known: added to an address, it holds that load back at no cost. */
static inline uint64_t cpu_zero_after(uint64_t value)
{
    __asm__("and $0, %0" : "+r"(value));
    return value;
}

static inline void cpu_prefetch_for_writing(const void *address)
{
    __asm__("prefetchw (%0)" : : "r"(address));
}

/* Replaces the bytes of a jump, with a single store. Within one cache line, other CPUs run all of it or none. */
static inline void cpu_store_jump(uintptr_t address, const uint8_t bytes[CPU_JUMP_BYTES])
{
    uintptr_t last_word = (address | (CACHE_LINE - 1)) + 1 - sizeof(uint64_t);
    uintptr_t start = address < last_word ? address : last_word;
    uint64_t word;
    __builtin_memcpy(&word, (const void *)start, sizeof word);
    __builtin_memcpy((char *)&word + (address - start), bytes, CPU_JUMP_BYTES);
    __asm__ volatile("movq %1, (%0)" : : "r"(start), "r"(word) : "memory");
}

/* The thread's control block. Its TLS lies below. */
static inline uintptr_t cpu_thread_pointer(void)
{
    uintptr_t pointer;
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
}

static inline long cpu_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}
