/* The signal frame of x86-64, and calls that return into one. */
#include "attach/ptrace/cpu.h"

#include "attach/process/procfs.h"

#include <cpuid.h>
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>

enum {
    DIRECTION_FLAG = 1 << 10,
    ALIGNMENT_CHECK_FLAG = 1 << 18,
    CONTEXT_HAS_XSAVE_AND_SS = 0x7, /* UC_FP_XSTATE, UC_SIGCONTEXT_SS and UC_STRICT_RESTORE_SS */

    /* The layout of an XSAVE area. */
    SOFTWARE_BYTES_OFFSET = 464,
    HEADER_OFFSET = 512,
    SMALLEST_AREA = 576,
    FIRST_EXTENDED_FEATURE = 2,
    TILE_DATA_FEATURE = 18,
    XSAVE_CPUID_LEAF = 0xd,
};

struct signal_frame {
    uint64_t padding; /* Gives a function the stack alignment that it expects. */
    uint64_t return_addresses[2];
    /* The kernel's struct ucontext, but for the mask at its end. */
    uint64_t flags, link;
    stack_t alternate_stack;
    struct sigcontext machine;
    uint64_t signal_mask;
};

_Static_assert(sizeof(struct signal_frame) <= sizeof(struct cpu_frame), "the frame fits");
_Static_assert(sizeof(struct cpu_frame) % 16 == 0, "frames can be stacked");

/* mov $15, %rax; syscall */
static const unsigned char sigreturn_code[] = {0x48, 0xc7, 0xc0, 0x0f, 0x00, 0x00, 0x00, 0x0f, 0x05};

bool cpu_check_features(const char *status, struct error *error)
{
    if (!procfs_shows_shadow_stack(status))
        return true;
    error_set(error, "it runs with a shadow stack, which would take an injected call for an attack");
    return error_set_remedy(error, "start it with GLIBC_TUNABLES=glibc.cpu.hwcaps=-SHSTK, or with heapattach run");
}

bool cpu_find_gadgets(struct cpu_gadgets *gadgets, const struct mapped_object *libc)
{
    /* xchg %eax, REGISTER; ret. Each is also the end of an ordinary setcc into %bl, so libc has plenty. */
    static const struct {
        unsigned char code[2];
        size_t offset;
    } exchanges[] = {
        {{0x95, 0xc3}, offsetof(cpu_registers, rbp)},
        {{0x93, 0xc3}, offsetof(cpu_registers, rbx)},
    };
    *gadgets = (struct cpu_gadgets){.sigreturn = object_find_code(libc, sigreturn_code, sizeof sigreturn_code)};
    for (size_t i = 0; i < LENGTH_OF(exchanges) && !gadgets->keep_result; i++) {
        gadgets->keep_result = object_find_code(libc, exchanges[i].code, sizeof exchanges[i].code);
        gadgets->result_offset = exchanges[i].offset;
    }
    /* pop %rdi; ret, which is the end of pop %r15; ret. */
    gadgets->pop_argument = object_find_code(libc, (const unsigned char[]){0x5f, 0xc3}, 2);
    return gadgets->sigreturn && gadgets->keep_result && gadgets->pop_argument;
}

bool cpu_is_sigreturn(const struct process *process, uint64_t address)
{
    unsigned char code[sizeof sigreturn_code];
    return process_read(process, address, code, sizeof code) && memcmp(code, sigreturn_code, sizeof code) == 0;
}

bool cpu_vectors_save(struct cpu_vectors *vectors, pid_t thread)
{
    /* This leaves room for the end mark that a frame adds. */
    struct iovec area = {vectors->bytes, sizeof vectors->bytes - sizeof(uint64_t)};
    bool saved = ptrace(PTRACE_GETREGSET, thread, NT_X86_XSTATE, &area) == 0;
    /* A virtual machine may have no XSAVE, and then has only the registers that come before the header. */
    if (!saved && errno == ENODEV) {
        area.iov_len = HEADER_OFFSET;
        saved = ptrace(PTRACE_GETREGSET, thread, NT_PRFPREG, &area) == 0;
    }
    vectors->size = area.iov_len;
    return saved;
}

bool cpu_vectors_restore(struct cpu_vectors *vectors, pid_t thread)
{
    struct iovec area = {vectors->bytes, vectors->size};
    return ptrace(PTRACE_SETREGSET, thread, vectors->size > HEADER_OFFSET ? NT_X86_XSTATE : NT_PRFPREG, &area) == 0;
}

/* A virtual machine traps cpuid, which is slow. */
static uint32_t feature_end(unsigned feature)
{
    static _Atomic uint32_t ends[64];
    if (!ends[feature]) {
        unsigned size, offset, unused_ecx, unused_edx;
        __cpuid_count(XSAVE_CPUID_LEAF, feature, size, offset, unused_ecx, unused_edx);
        ends[feature] = offset + size;
    }
    return ends[feature];
}

void cpu_vectors_for_frame(const struct cpu_vectors *vectors, struct cpu_vectors *result)
{
    if (vectors->size == HEADER_OFFSET) {
        memcpy(result->bytes, vectors->bytes, SOFTWARE_BYTES_OFFSET);
        memset(result->bytes + SOFTWARE_BYTES_OFFSET, 0, HEADER_OFFSET - SOFTWARE_BYTES_OFFSET);
        result->size = HEADER_OFFSET;
        return;
    }
    uint64_t features, in_use;
    memcpy(&features, vectors->bytes + SOFTWARE_BYTES_OFFSET, sizeof features);
    memcpy(&in_use, vectors->bytes + HEADER_OFFSET, sizeof in_use);
    /* ptrace always leaves room for the AMX tiles. A frame with more than its thread owns loses all but SSE. */
    features = (features & ~(UINT64_C(1) << TILE_DATA_FEATURE)) | in_use;
    uint32_t size = SMALLEST_AREA;
    for (unsigned feature = FIRST_EXTENDED_FEATURE; feature < 64; feature++) {
        uint32_t end = features >> feature & 1 ? feature_end(feature) : 0;
        size = end > size && end <= vectors->size ? end : size;
    }

    /* Without these marks too, the kernel silently resets the AVX state. */
    const struct _fpx_sw_bytes marks = {.magic1 = FP_XSTATE_MAGIC1,
                                        .extended_size = size + (uint32_t)FP_XSTATE_MAGIC2_SIZE,
                                        .xstate_bv = features,
                                        .xstate_size = size};
    const uint32_t end_mark = FP_XSTATE_MAGIC2;
    memcpy(result->bytes, vectors->bytes, size);
    memcpy(result->bytes + SOFTWARE_BYTES_OFFSET, &marks, sizeof marks);
    memcpy(result->bytes + size, &end_mark, sizeof end_mark);
    result->size = marks.extended_size;
}

void cpu_frame_init(struct cpu_frame *frame, const struct cpu_gadgets *gadgets, const cpu_registers *registers,
                    uint64_t signal_mask, uint64_t vectors_address)
{
    const cpu_registers *r = registers;
    const struct signal_frame filled = {
        .return_addresses = {gadgets->keep_result, gadgets->sigreturn},
        .flags = CONTEXT_HAS_XSAVE_AND_SS,
        /* ptrace cannot read the alternate stack. rt_sigreturn ignores an invalid one and keeps what there is. */
        .alternate_stack = {.ss_flags = SS_ONSTACK | SS_DISABLE},
        /* clang-format off */
        .machine = {.r8 = r->r8, .r9 = r->r9, .r10 = r->r10, .r11 = r->r11, .r12 = r->r12, .r13 = r->r13,
                    .r14 = r->r14, .r15 = r->r15, .rdi = r->rdi, .rsi = r->rsi, .rbp = r->rbp, .rbx = r->rbx,
                    .rdx = r->rdx, .rax = r->rax, .rcx = r->rcx, .rsp = r->rsp, .rip = r->rip, .eflags = r->eflags,
                    .cs = (uint16_t)r->cs, .__pad0 = (uint16_t)r->ss, .__fpstate_word = vectors_address},
        /* clang-format on */
        .signal_mask = signal_mask,
    };
    *frame = (struct cpu_frame){0};
    memcpy(frame, &filled, sizeof filled);
}

void cpu_enter_frame(cpu_registers *registers, const struct cpu_gadgets *gadgets, uint64_t frame)
{
    cpu_jump(registers, gadgets->sigreturn, frame + offsetof(struct signal_frame, flags));
}

void cpu_call(cpu_registers *registers, uint64_t function, const uint64_t *arguments, uint64_t frame)
{
    cpu_jump(registers, function, frame + offsetof(struct signal_frame, return_addresses));
    registers->eflags &= ~(uint64_t)(DIRECTION_FLAG | ALIGNMENT_CHECK_FLAG);
    registers->rax = 0;
    /* A function takes its arguments as a system call does, but for the fourth. */
    cpu_replace_syscall(registers, -1, arguments);
    registers->rcx = arguments[3];
}

bool cpu_add_detour(cpu_registers *registers, const struct process *process, const struct cpu_gadgets *gadgets,
                    uint64_t detour, uint64_t argument)
{
    /* These end on top of the frame's first return address. The last is a plain return. */
    const uint64_t addresses[] = {gadgets->keep_result, gadgets->pop_argument, argument, detour,
                                  gadgets->pop_argument + 1};
    registers->rsp -= sizeof addresses - sizeof *addresses;
    return process_write(process, registers->rsp, addresses, sizeof addresses);
}

bool cpu_has_reached_frame(const cpu_registers *registers, uint64_t frame)
{
    return registers->orig_rax == SYS_rt_sigreturn && registers->rsp == frame + offsetof(struct signal_frame, flags);
}

int32_t cpu_call_result(const cpu_registers *registers, const struct cpu_gadgets *gadgets)
{
    int32_t result;
    memcpy(&result, (const char *)registers + gadgets->result_offset, sizeof result);
    return result;
}
