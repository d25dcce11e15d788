/* All that borrowing a thread needs to know about the processor. Each architecture has a folder that implements it. */
#pragma once

#include "attach/process/object.h"

#if defined(__x86_64__)
#include "attach/ptrace/x86_64/types.h"
#endif

enum { CPU_ARGUMENTS = 6 };

extern const uint32_t cpu_audit_architecture;
extern const uint64_t cpu_red_zone;   /* Bytes below the stack pointer that a function may use. */
extern const bool cpu_tls_lies_below; /* Static thread-local storage is below the thread pointer, not above it. */

uint64_t cpu_instruction_pointer(const cpu_registers *registers);
uint64_t cpu_stack_pointer(const cpu_registers *registers);
uint64_t cpu_thread_register(const cpu_registers *registers);
bool cpu_unwind_register(const cpu_registers *registers, int libunwind_number, uint64_t *value);

/* The number is negative when the thread did not enter the kernel through a system call. */
long cpu_syscall_number(const cpu_registers *registers);
uint64_t cpu_syscall_argument(const cpu_registers *registers, size_t index);
void cpu_syscall_arguments(const cpu_registers *registers, uint64_t arguments[CPU_ARGUMENTS]);
long cpu_syscall_result(const cpu_registers *registers);
void cpu_set_syscall_result(cpu_registers *registers, long result);

/* Whether the result is that of the call: the kernel has not yet set up a restart or a handler in its place. */
bool cpu_is_leaving_syscall(const cpu_registers *registers, const struct process *process);

/* At the entry of a system call, puts another in its place. `arguments` may be NULL to leave those alone. */
void cpu_replace_syscall(cpu_registers *registers, long number, const uint64_t *arguments);

/* Makes an interrupted system call run again without the kernel's help. */
void cpu_repeat_syscall(cpu_registers *registers);

/* Goes on at `address`, with no system call to restart. */
void cpu_jump(cpu_registers *registers, uint64_t address, uint64_t stack_pointer);

/* Fails if the text of a thread's status file shows a feature of the processor that forbids an injected call. */
bool cpu_check_features(const char *status, struct error *error);

/* Finds instructions that libc happens to contain, so that a call can return into a frame with no code of ours. */
bool cpu_find_gadgets(struct cpu_gadgets *gadgets, const struct mapped_object *libc);

/* Whether the code at `address` is what a signal handler returns to. */
bool cpu_is_sigreturn(const struct process *process, uint64_t address);

/* The floating-point and vector registers. */
bool cpu_vectors_save(struct cpu_vectors *vectors, pid_t thread);
bool cpu_vectors_restore(struct cpu_vectors *vectors, pid_t thread);

/* Turns them into what a signal frame points to, which must lie at a multiple of CPU_VECTORS_ALIGNMENT. */
void cpu_vectors_for_frame(const struct cpu_vectors *vectors, struct cpu_vectors *result);

/* Fills in what rt_sigreturn restores from. It must lie at a multiple of 16. With `vectors_address` 0, the vector
 * registers are reset. */
void cpu_frame_init(struct cpu_frame *frame, const struct cpu_gadgets *gadgets, const cpu_registers *registers,
                    uint64_t signal_mask, uint64_t vectors_address);

/* Sets registers to restore the frame that lies at `frame`. */
void cpu_enter_frame(cpu_registers *registers, const struct cpu_gadgets *gadgets, uint64_t frame);

/* Sets registers to call a function, on the stack below `frame`, and restore that frame when it returns. */
void cpu_call(cpu_registers *registers, uint64_t function, const uint64_t *arguments, uint64_t frame);

/* After cpu_call(), has the function return through `detour(argument)` on its way to the frame. */
bool cpu_add_detour(cpu_registers *registers, const struct process *process, const struct cpu_gadgets *gadgets,
                    uint64_t detour, uint64_t argument);

/* At the entry of a system call: whether it is about to restore that frame, and the low half of what was returned. */
bool cpu_has_reached_frame(const cpu_registers *registers, uint64_t frame);
int32_t cpu_call_result(const cpu_registers *registers, const struct cpu_gadgets *gadgets);

/*
 * The code that spare_code.h puts into the process. It has two parts. One continues a system call. The other is a fork
 * handler, which waits for up to a second while the futex whose address follows the code holds CPU_GATE_CLOSED.
 */
struct cpu_spare_code {
    const unsigned char *bytes;
    size_t size; /* A multiple of 8. */
    size_t fork_handler_offset;
};

enum { CPU_GATE_CLOSED = 0x68656170 };

struct cpu_spare_code cpu_spare_code(void);

/* One or two system calls that do the rest of the program's own. The program gets the sum of the results. */
struct cpu_continuation {
    uint64_t done;
    long number;
    uint64_t first[CPU_ARGUMENTS];
    bool has_second; /* It is made if the first returns `first_size`, and may differ in arguments 1 and 2. */
    uint64_t first_size, second[CPU_ARGUMENTS];
};

/*
 * Takes the registers with which a call is returning, and saves them in CPU_CONTINUATION_SIZE bytes at `block`. Changes
 * them to those of a return from the first call, in the spare code at `code`: it is made if the kernel restarts it.
 */
bool cpu_enter_continuation(cpu_registers *registers, const struct process *process, uint64_t code, uint64_t block,
                            const struct cpu_continuation *continuation);

/* The reverse, but for the result. Fails unless the registers are those of a return from a call in the spare code. */
bool cpu_leave_continuation(cpu_registers *registers, const struct process *process, uint64_t code, uint64_t *done);
