/* The evaluation of seccomp filters, held to libseccomp's compiler and to the kernel. */
#include "tests/unit/unit.h"

#include "attach/base/memory.h"
#include "track/base/seccomp.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static struct sock_filter filter[BPF_MAXINSNS];

static unsigned evaluate(size_t length, struct seccomp_call call)
{
    return seccomp_evaluate(filter, length, seccomp_arch_native(), &call);
}

TEST(an_allow_list_is_followed_and_unknown_arguments_give_every_outcome)
{
    scmp_filter_ctx rules = seccomp_init(SCMP_ACT_KILL_PROCESS);
    seccomp_rule_add(rules, SCMP_ACT_ALLOW, SYS_read, 0);
    seccomp_rule_add(rules, SCMP_ACT_ERRNO(EPERM), SYS_write, 0);
    seccomp_rule_add(rules, SCMP_ACT_TRAP, SYS_close, 0);
    seccomp_rule_add(rules, SCMP_ACT_ALLOW, SYS_mmap, 1, SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));
    int file = memfd_create("filter", 0);
    assert_int_equal(seccomp_export_bpf(rules, file), 0);
    seccomp_release(rules);
    size_t length = (size_t)pread(file, filter, sizeof filter, 0) / sizeof *filter;

    assert_int_equal(evaluate(length, (struct seccomp_call){.number = SYS_read}), SECCOMP_ALLOWS);
    assert_int_equal(evaluate(length, (struct seccomp_call){.number = SYS_write}), SECCOMP_FAILS);
    assert_int_equal(evaluate(length, (struct seccomp_call){.number = SYS_close}), SECCOMP_KILLS);
    assert_int_equal(evaluate(length, (struct seccomp_call){.number = SYS_brk}), SECCOMP_KILLS);
    assert_int_equal(evaluate(length, (struct seccomp_call){.number = SYS_mmap}), SECCOMP_ALLOWS | SECCOMP_KILLS);
    assert_int_equal(evaluate(length, (struct seccomp_call){SYS_mmap, 1 << 2, {0, 0, PROT_READ}}), SECCOMP_ALLOWS);
    assert_int_equal(evaluate(length, (struct seccomp_call){SYS_mmap, 1 << 2, {0, 0, PROT_EXEC}}), SECCOMP_KILLS);
}

TEST(a_filter_with_more_paths_than_can_be_followed_may_do_anything)
{
    enum { TESTS = 100 };
    filter[0] = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args));
    for (uint32_t i = 1; i <= TESTS; i++) {
        filter[i] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, i, TESTS, 0);
        filter[TESTS + i] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    }
    filter[2 * TESTS + 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS);
    assert_true(evaluate(2 * TESTS + 2, (struct seccomp_call){0}) & SECCOMP_KILLS);
    assert_int_equal(evaluate(2 * TESTS + 2, (struct seccomp_call){0, 1, {1}}), SECCOMP_ALLOWS);
}

static uint32_t pick(size_t count)
{
    return (uint32_t)random() % (uint32_t)count;
}

static struct sock_filter random_instruction(size_t instructions_left)
{
    static const uint16_t operations[] = {BPF_ADD, BPF_SUB, BPF_MUL, BPF_DIV, BPF_OR,
                                          BPF_AND, BPF_XOR, BPF_LSH, BPF_RSH};
    static const uint16_t tests[] = {BPF_JEQ, BPF_JGT, BPF_JGE, BPF_JSET};
    uint16_t source = pick(2) ? BPF_K : BPF_X;
    switch (pick(6)) {
    case 0:
        return (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                                            (uint32_t)offsetof(struct seccomp_data, args) + 4 * pick(4));
    case 1:
        return (struct sock_filter)BPF_STMT(BPF_MISC | (pick(2) ? BPF_TAX : BPF_TXA), 0);
    case 2:
        return (struct sock_filter)BPF_STMT(pick(2) ? BPF_ST : BPF_LD | BPF_MEM, 0);
    case 3:
        return (struct sock_filter)BPF_STMT(BPF_ALU | operations[pick(LENGTH_OF(operations))] | source, 1 + pick(9));
    default:
        return (struct sock_filter)BPF_JUMP(BPF_JMP | tests[pick(LENGTH_OF(tests))] | source, pick(16),
                                            (uint8_t)pick(instructions_left), (uint8_t)pick(instructions_left / 4 + 1));
    }
}

static unsigned ask_kernel(size_t length, const struct seccomp_call *call)
{
    pid_t child = fork();
    if (!child) {
        prctl(PR_SET_DUMPABLE, 0);
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){(unsigned short)length, filter}) != 0)
            _exit(0);
        _exit(syscall(call->number, call->arguments[0], call->arguments[1]) < 0 ? SECCOMP_FAILS : SECCOMP_ALLOWS);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? (unsigned)WEXITSTATUS(status) : SECCOMP_KILLS;
}

TEST(random_filters_give_what_the_kernel_gives)
{
    enum { BODY = 24 };
    static const struct sock_filter head[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_STMT(BPF_ST, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getppid, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    static const uint32_t results[] = {SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_KILL_PROCESS};
    unsigned seen = 0;
    srandom(1);
    for (int round = 0; round < 400; round++) {
        size_t length = 0;
        for (; length < LENGTH_OF(head); length++)
            filter[length] = head[length];
        for (size_t i = 0; i < BODY; i++)
            filter[length++] = random_instruction(BODY - i + LENGTH_OF(results) - 1);
        for (size_t i = 0; i < LENGTH_OF(results); i++)
            filter[length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, results[i]);

        struct seccomp_call call = {SYS_getppid, 3, {pick(16), (uint64_t)pick(16) << 32 | pick(16)}};
        unsigned outcome = ask_kernel(length, &call);
        assert_int_equal(evaluate(length, call), outcome);
        call.known = 0;
        assert_true(evaluate(length, call) & outcome);
        seen |= outcome;
    }
    assert_int_equal(seen, SECCOMP_ALLOWS | SECCOMP_FAILS | SECCOMP_KILLS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_allow_list_is_followed_and_unknown_arguments_give_every_outcome),
        cmocka_unit_test(a_filter_with_more_paths_than_can_be_followed_may_do_anything),
        cmocka_unit_test(random_filters_give_what_the_kernel_gives),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
