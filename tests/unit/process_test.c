/* Looking at other processes, and the diagnoses that no test machine can be relied on to provoke. */
#include "tests/unit/unit.h"

#include "attach/process/descriptor.h"
#include "attach/process/diagnosis.h"
#include "attach/process/program.h"
#include "attach/ptrace/tracee.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <gelf.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static struct process open_process(pid_t pid)
{
    struct process process;
    struct error error;
    assert_true(process_open(&process, pid, &error));
    return process;
}

static void expect_diagnosis(struct permission_facts facts, const char *cause, const char *remedy)
{
    struct error error;
    assert_false(diagnose_permission(&facts, &error));
    assert_non_null(strstr(error.message, cause));
    assert_non_null(strstr(error.remedy, remedy));
}

TEST(each_refusal_has_its_cause_and_remedy)
{
    const struct permission_facts own = {.our_uid = 1000, .owner = 1000, .same_ids = true, .dumpable = true};
    struct permission_facts facts = own;
    facts.yama_scope = 1;
    expect_diagnosis(facts, "ptrace_scope is 1", "ptrace_scope=0");
    facts.owner = 0;
    expect_diagnosis(facts, "another user", "sudo");
    facts.we_have_ptrace_capability = true;
    expect_diagnosis(facts, "SELinux", "audit log");
    facts.yama_scope = 3;
    expect_diagnosis(facts, "ptrace_scope is 3", "preload");

    facts = own;
    facts.we_are_filtered = true;
    expect_diagnosis(facts, "seccomp", "SYS_PTRACE");
    facts.same_ids = false;
    expect_diagnosis(facts, "setuid", "sudo");
}

TEST(a_shadow_stack_is_refused_only_when_it_is_on)
{
    struct error error;
    assert_true(tracee_check_status("x86_Thread_features:\t\nx86_Thread_features_locked:\tshstk wrss\n", &error));
    assert_false(tracee_check_status("Name:\tapi\nx86_Thread_features:\tshstk \n", &error));
    assert_non_null(strstr(error.message, "shadow stack"));
}

TEST(the_state_follows_exec_and_exit)
{
    int input[2], output[2];
    assert_int_equal(pipe2(input, O_CLOEXEC) | pipe2(output, O_CLOEXEC), 0);
    char byte = 'x';
    pid_t child = fork();
    if (!child) {
        if (dup2(input[0], STDIN_FILENO) == 0 && dup2(output[1], STDOUT_FILENO) == 1 && read(0, &byte, 1) == 1)
            execlp("cat", "cat", NULL);
        _exit(1);
    }
    struct process process = open_process(child);
    assert_int_equal(process_state(&process), PROCESS_RUNNING);

    assert_int_equal(write(input[1], "xy", 2), 2);
    assert_int_equal(read(output[0], &byte, 1), 1);
    assert_int_equal(process_state(&process), PROCESS_EXECED);

    kill(child, SIGKILL);
    assert_int_equal(waitid(P_PID, (id_t)child, &(siginfo_t){0}, WEXITED | WNOWAIT), 0);
    assert_int_equal(process_state(&process), PROCESS_EXITED);
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_int_equal(process_state(&process), PROCESS_EXITED);
    process_close(&process);
}

static int wait_for_signal(void *unused)
{
    (void)unused;
    return pause();
}

TEST(a_child_that_lives_in_its_parents_memory_is_refused)
{
    static _Alignas(16) char stack[1 << 16];
    pid_t child = clone(wait_for_signal, stack + sizeof stack, CLONE_VM | SIGCHLD, NULL);
    struct process process;
    struct error error;
    bool opened = process_open(&process, child, &error);
    kill(child, SIGKILL);
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_false(opened);
    assert_non_null(strstr(error.message, "memory of its parent"));
}

TEST(only_a_memfd_is_opened_for_writing)
{
    struct process self = open_process(getpid());
    assert_true(descriptor_open_memfd(&self, memfd_create("shared", 0)) >= 0);
    char path[] = "/tmp/process_test.XXXXXX";
    int file = mkstemp(path);
    assert_int_equal(descriptor_open_memfd(&self, file), -1);
    unlink(path);
    assert_int_equal(descriptor_open_memfd(&self, file), -1);
    process_close(&self);
}

TEST(symbols_in_memory_agree_with_the_loader)
{
    struct process self = open_process(getpid());
    struct program program;
    struct error error;
    assert_true(program_init(&program, &self, &error) && program_check(&program, &error));
    void *libc = dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
    static const char *const names[] = {"syscall", "wmemcpy", "malloc_trim", "no_such_function"};
    for (size_t i = 0; i < LENGTH_OF(names); i++)
        assert_int_equal(object_find_address(&program.libc->object, names[i]), (uintptr_t)dlsym(libc, names[i]));
    assert_ptr_equal(program_find(&program, (uintptr_t)open_process), program.executable);
    program_deinit(&program);
    process_close(&self);
}

TEST(the_vdso_is_rebuilt_as_a_file)
{
    struct process self = open_process(getpid());
    struct maps maps;
    struct error error;
    assert_true(maps_init(&maps, &self, &error));
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(maps_open_file(&maps, &self, getauxval(AT_SYSINFO_EHDR)), ELF_C_READ, NULL);
    size_t segments = 0, size = 0;
    assert_int_equal(elf_getphdrnum(elf, &segments), 0);
    assert_true(segments > 0);
    const char *bytes = elf_rawfile(elf, &size);
    assert_non_null(memmem(bytes, size, "clock_gettime", strlen("clock_gettime")));
    elf_end(elf);
    maps_deinit(&maps);
    process_close(&self);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_refusal_has_its_cause_and_remedy),
        cmocka_unit_test(a_shadow_stack_is_refused_only_when_it_is_on),
        cmocka_unit_test(the_state_follows_exec_and_exit),
        cmocka_unit_test(a_child_that_lives_in_its_parents_memory_is_refused),
        cmocka_unit_test(only_a_memfd_is_opened_for_writing),
        cmocka_unit_test(symbols_in_memory_agree_with_the_loader),
        cmocka_unit_test(the_vdso_is_rebuilt_as_a_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
