"""Pools are hooked by name, whatever their functions look like, and the slabs beneath them do not count."""

import random
import re
from pathlib import Path

import pytest

from entries import FIXED, PIE, changed_code, entry_target
from harness import heapattach, report_json
from hooking import TRACE, raw_events, record, recording, start, sum_at, work

POOL = ["--hook-alloc", "shop::Pool::take:2", "--hook-free", "shop::Pool::give_back:2"]
BUILDS = pytest.mark.parametrize("compiler, flags", [
    ("g++", PIE), ("g++", FIXED), ("g++", ("-O0",)), ("g++", ("-fcf-protection", "-fno-omit-frame-pointer")),
    ("clang++", PIE), ("clang++", ("-O0", *FIXED))], ids=str)


def start_pool(spawn, mode, *flags, compiler=None):
    return start(spawn, entry_target("pool.cpp", *flags, compiler=compiler), mode)


def leaks(report):
    return {row["frames"][0]["function"]: row["leaked_bytes"] for row in report["stacks"] if row["leaked_bytes"]}


@BUILDS
def test_a_named_pools_leak_is_blamed_on_its_maker_alone(spawn, compiler, flags):
    process = start_pool(spawn, "leak", *flags, compiler=compiler)
    for options in [], ["--raw"], ["--sample", "1"]:
        report = record(process, *POOL, *options)
        assert leaks(report) == {"forgetful()": 24000} and report["totals"]["allocations"] == 11000
    assert not changed_code(process.pid)


@pytest.mark.parametrize("options", [[], ["--raw"], ["--summary"]], ids=str)
def test_a_pool_that_is_destroyed_whole_frees_its_pieces(spawn, options):
    with recording(process := start_pool(spawn, "destroyed"), *POOL, *options):
        work(process)
    report = report_json(TRACE)
    (note,) = report["warnings"]
    assert "(600) were freed along with their slabs" in note
    assert sum_at(report, "destroyed()", "allocations", "leaked_bytes") == (5 * 151, 6400 + 150 * 30)
    assert "older than the recording" not in heapattach("report", TRACE).stdout


def test_a_resized_slab_keeps_its_pieces_only_if_the_pool_resizes_it(spawn):
    options = [f"--hook-alloc={name}" for name in ("wrap_malloc", "grow_and_take", "take_and_fail_to_grow")]
    with recording(process := start_pool(spawn, "resized"), *options):
        work(process)
    assert leaks(report_json(TRACE)) == {"resized()": 170}


def test_a_slab_that_moves_leaves_the_next_one_at_its_address_alone(spawn):
    process = start(spawn, entry_target("reused_slab.c"))
    with recording(process, "--hook-alloc=take_moved", "--hook-alloc=take_plain"):
        work(process)
    assert sum_at(report_json(TRACE), "fill_old_address", "allocations", "leaked_bytes") == (10, 0)


def test_a_pool_whose_pieces_have_a_fixed_size(spawn):
    process = start_pool(spawn, "leak")
    assert leaks(record(process, "--hook-alloc", "shop::Pool::take=1k", *POOL[2:])) == {"forgetful()": 1024000}
    assert leaks(record(process, *POOL)) == {"forgetful()": 24000}


@pytest.mark.parametrize("text", ["=8", "bump=0", "bump=4G", "bump=x", "bump="])
def test_a_malformed_fixed_size_is_wrong_usage(text):
    assert "FUNCTION=SIZE" in heapattach("--hook-alloc", text, 1, status=2).stderr


def test_an_argument_that_is_no_size_rules_out_a_verdict(spawn):
    process = start_pool(spawn, "leak")
    with recording(process, "--hook-alloc", "shop::Pool::take"):
        work(process)
    assert "no size" in heapattach("check", "--max-leaked", "1G", TRACE, status=4).stdout
    assert not report_json(TRACE)["stacks"]


def test_a_pool_is_hooked_from_the_start():
    heapattach("run", "-o", TRACE, *POOL, "--", entry_target("pool.cpp"), "leak", input="\n")
    assert sum_at(report_json(TRACE), "forgetful()", "leaked_bytes") == (24000,)


@BUILDS
@pytest.mark.parametrize("mode, function, caller, size", [
    ("registers", "bump", "registers()", 11), ("arguments", "of_many_arguments:6", "arguments()", 12),
    ("fiber", "of_many_arguments:6", "arguments()", 12)], ids=["registers", "arguments", "fiber"])
def test_registers_and_arguments_arrive_as_they_were(spawn, compiler, flags, mode, function, caller, size):
    process = start_pool(spawn, mode, *flags, compiler=compiler)
    assert leaks(record(process, "--hook-alloc", function)) == {caller: size}


def test_an_exception_or_a_longjmp_out_of_a_pool_hides_no_later_call(spawn):
    assert leaks(record(start_pool(spawn, "escapes"), *POOL)).keys() == {"after_escape()", "escapes()"}
    assert report_json(TRACE)["totals"]["leaked_bytes"] == 3 * 13 + 2 * 14


def test_a_wrapper_counts_once_and_what_else_it_frees_is_freed(spawn):
    report = record(start_pool(spawn, "wrapper"), "--hook-alloc", "wrap_malloc", "--hook-free", "wrap_free")
    assert sum_at(report, "wrapper()", "allocations", "leaked_bytes") == (2, 0) == (report["totals"]["allocations"], 0)


def test_another_argument_can_be_named_at_the_next_attach(spawn):
    process = start_pool(spawn, "arguments")
    for argument, size in (2, 2), (6, 12):
        assert leaks(record(process, "--hook-alloc", f"of_many_arguments:{argument}")) == {"arguments()": size}
    with recording(process):
        work(process)
    assert not report_json(TRACE)["stacks"]


@pytest.mark.parametrize("option", ["--hook-alloc", "--hook-free"])
def test_a_child_that_is_not_recorded_makes_no_system_call_for_a_hook(spawn, option):
    process = start(spawn, entry_target("sandboxed_children.c"))
    with recording(process, option, "take"):
        work(process)


def test_a_handler_on_another_stack_may_end_an_enclosure_at_any_moment(spawn):
    process = start(spawn, entry_target("interrupted_pool.c"))
    with recording(process, "--hook-alloc", "take", "--hook-free", "give_back"):
        work(process)


def test_glibs_slices_are_hooked_by_default(spawn):
    process = start(spawn, entry_target("slices.c", "-l:libglib-2.0.so.0"))
    for options in [], ["--sample", "1"]:
        (leak,) = [stack for stack in record(process, *options)["stacks"] if stack["leaked_bytes"]]
        assert leak["leaked_bytes"] == 500 * 20 * 24 and "forget_list" in str(leak["frames"])


@pytest.mark.parametrize("text", [":2", "bump:0", "bump:7", "bump:x", "bump:"])
def test_a_malformed_name_is_wrong_usage(text):
    assert "N from 1 to 6" in heapattach("--hook-alloc", text, 1, status=2).stderr


def test_a_missing_name_is_an_error_that_leaves_the_process_alone(spawn):
    process = start_pool(spawn, "leak")
    for command in [], ["--dry-run"]:
        refusal = heapattach(*command, "--hook-free", "shop::Pool::tak", process.pid, status=3).stderr
        assert "no function named 'shop::Pool::tak'" in refusal
    assert "libheapattach" not in Path(f"/proc/{process.pid}/maps").read_text() and not list(Path().iterdir())
    result = heapattach("run", "--hook-alloc", "typo", "--", entry_target("pool.cpp"), "leak", status=3)
    assert "no function named 'typo'" in result.stderr and "load the library" not in result.stderr and not result.stdout


def test_a_dry_run_lists_the_pool(spawn):
    listing = heapattach("--dry-run", *POOL, start_pool(spawn, "leak").pid).stdout
    assert re.search(r"--hook-free shop::Pool::give_back, in \S+/pool\n +hooked at their entries", listing)


SAVED = ["rbx", "rbp", "r12", "r13", "r14", "r15"]
SCRATCH = ["rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11"]

CALL_CHECKED = "\n".join([
    ".globl call_checked", "call_checked:", ".cfi_startproc", ".cfi_undefined rip",
    *(f"push %{name}" for name in [*SAVED, "rdx"]), *(f"mov {8 * i}(%rdx), %{name}" for i, name in enumerate(SAVED)),
    "mov %rdi, %r11; mov %rsi, %rdi; mov $2, %esi; mov $3, %edx; mov $4, %ecx; mov $5, %r8d; mov $6, %r9d",
    "push %r11; push %r11; mov $7, %eax; mov $8, %r10d; mov $9, %r11d; call *(%rsp); add $16, %rsp; pop %rdx",
    *(f"mov %{name}, {8 * i}(%rdx)" for i, name in enumerate(SAVED)), *(f"pop %{name}" for name in reversed(SAVED)),
    "ret", ".cfi_endproc"])


def random_function(name, dice):
    """Any mixture of what a prologue holds, maybe with a loop back into it. Its result depends on every register."""
    pushed = dice.sample(SAVED, dice.randrange(4))
    lines = ["endbr64"] * dice.randrange(2)
    lines += [f"push %{register}; mov %{dice.choice(SCRATCH)}, %{register}" for register in pushed] + ["sub $24, %rsp"]
    usable = SCRATCH + pushed
    for _ in range(dice.randrange(12)):
        source, destination = dice.choice(usable), dice.choice(usable)
        lines.append(dice.choice([
            *[f"mov %{source}, %{destination}"] * 5, "cmp $0, %rsp; je 4f",
            f"add %{source}, %{destination}", f"xor %{source}, %{source}",
            f"lea 1000(%{source}), %{destination}", f"mov constant(%rip), %{destination}", f"shr $3, %{destination}",
            "cmpb $5, constant(%rip); sete %dl", f"cmp $4096, %{source}; cmova %{source}, %{destination}",
            f"mul %{source}", f"imul $1000, %{source}, %{destination}", f"mov %{source}, 8(%rsp)", "call nothing",
            "call *way_to_nothing(%rip)",
            f"mov %{source}, (%rsp); addq $1, (%rsp); mov (%rsp), %{destination}", "mov $1, %cl", "nop",
            f"test %{source}, %{source}; {dice.choice(['', '{disp32}'])} je 2f", f"xchg %{source}, %{destination}"]))
    loop = dice.choice([None, None, "jne 1b", "{disp32} jne 1b", "cold"])
    if loop:
        lines.insert(dice.randrange(lines.index("sub $24, %rsp") + 1, len(lines) + 1), "1:")
        lines += ["2: incb turns(%rip); testb $3, turns(%rip)",
                  loop if loop != "cold" else 'jne 3f; .pushsection .text.unlikely, "ax"; 3: jmp 1b; .popsection']
    lines += ["2:", *(f"imul $33, %rax; add %{register}, %rax" for register in usable), "shl $20, %rax; shr $20, %rax",
              "or $1, %rax", "add $24, %rsp", "4:", *(f"pop %{register}" for register in reversed(pushed)), "ret"]
    return "\n".join([f".p2align {dice.choice([0, 4])}", f".type {name}, @function", f"{name}:", *lines,
                      f".size {name}, . - {name}"])


def build_functions(texts, *flags):
    names = list(texts)
    Path("functions.s").write_text("\n".join([
        ".text", "nothing: ret", CALL_CHECKED, *texts.values(), ".data", "constant: .quad 5", "turns: .byte 0",
        ".balign 8", "way_to_nothing: .quad nothing", ".globl functions",
        f"functions: .quad {', '.join(names)}, 0",
        '.section .note.GNU-stack, "", @progbits', ""]))
    return entry_target("caller.c", Path("functions.s").resolve(), *flags)


@pytest.mark.parametrize("position", [PIE, FIXED], ids=["pie", "fixed"])
@pytest.mark.parametrize("seed", range(3))
def test_random_prologues_do_the_same_when_hooked_or_are_refused(spawn, seed, position):
    dice = random.Random(seed)
    names = [f"function_{i}" for i in range(200)]
    process = start(spawn, build_functions({name: random_function(name, dice) for name in names}, *position))
    expected = process.ask()
    listing = heapattach("--dry-run", *(f"--hook-alloc={name}" for name in names), process.pid, status=(0, 3)).stdout
    hookable = [name for name in names if f"hooked at their entries: {name}\n" in listing]
    assert len(hookable) > 40
    with recording(process, "--raw", *(f"--hook-alloc={name}" for name in hookable)):
        assert process.ask() == expected
    assert [event.size for event in raw_events() if event.call == "pool" and event.stack] == [
        1000 + names.index(name) for name in hookable]
    assert process.ask() == expected and not changed_code(process.pid)


LOOP_AT_START = "1: dec %rdi; jnz 1b; mov $1, %eax; ret"


def start_functions(spawn, texts):
    return start(spawn, build_functions(
        {name: f".type {name}, @function; {name}: {text}; .size {name}, . - {name}" for name, text in texts.items()}))


@pytest.mark.parametrize("store", ["mov %rdi, (%rsp)", "mov %edi, 4(%rsp)", "mov %rdi, -8(%rbp)"])
def test_a_pushed_register_is_not_taken_back_from_a_word_that_was_overwritten(spawn, store):
    process = start_functions(spawn, {
        "pool": f"push %rbp; mov %rsp, %rbp; push %rsi; {store}; {'lea 1000(%rsi), %rax; ' * 3} leave; ret"})
    expected = process.ask()
    heapattach("--force", "-o", TRACE, "--hook-alloc", "pool", process.pid, status=(0, 3))
    answer = process.ask()
    heapattach("--detach", process.pid, status=None)
    assert answer == expected


@pytest.mark.parametrize("text, last_word", [
    ("mov {}(%rsp), %rax; ret", 128),
    ("push %rbx; sub $400, %rsp; mov {}(%rsp), %rax; add $400, %rsp; pop %rbx; ret", 536),
    ("push %rbp; mov %rsp, %rbp; mov {}(%rbp), %rax; leave; ret", 136)])
def test_a_function_with_more_arguments_than_are_passed_on_is_refused(spawn, text, last_word):
    process = start_functions(spawn, {"within": text.format(last_word), "beyond": text.format(last_word + 8)})
    listing = heapattach("--dry-run", "--hook-alloc=within", "--hook-alloc=beyond", process.pid, status=(0, 3)).stdout
    assert "hooked at their entries: within" in listing and "cannot be patched safely: beyond" in listing


def test_an_allocators_function_that_cannot_be_patched_is_a_gap_in_the_trace(spawn):
    process = start_functions(spawn, {"je_malloc": LOOP_AT_START})
    assert "cannot be patched safely: je_malloc" in heapattach("--dry-run", process.pid).stdout
    with recording(process) as attached:
        process.ask()
    assert "je_malloc in" in attached.stderr
    assert "cannot be seen" in heapattach("check", "--max-leaked", "1G", TRACE, status=4).stdout


@pytest.mark.parametrize("texts, cause", [
    ({"pool": LOOP_AT_START}, "pool cannot be patched safely"),
    ({"pool": "mov $1, %eax; ret", "pool.constprop.0": "mov $2, %eax; ret"}, "has made pool.constprop.0 from pool")])
def test_a_function_that_cannot_be_hooked_whole_is_refused(spawn, texts, cause):
    process = start_functions(spawn, texts)
    assert cause in heapattach("--hook-alloc", "pool", process.pid, status=3).stderr
