"""Stacks equal libunwind's or are marked as cut, and no stack harms the program."""

import array
import itertools
import sys
from pathlib import Path

import pytest

from harness import report_json
from hooking import CUT, TRACE, library, library_code, raw_events, record, recording, start, sum_at, target, work

PYTHON = """
import sys
print('ready')
for line in sys.stdin:
    import decimal, json, re, sqlite3, xml.dom.minidom, zlib
    database = sqlite3.connect(':memory:')
    database.create_function('pack', 1, lambda n: zlib.compress(json.dumps([str(decimal.Decimal(n).sqrt())]).encode()))
    database.executescript('create table t(a unique, b); with recursive n(i) as (select 1 union select i + 1 from n '
                           'where i < 200) insert into t select i, pack(i) from n; select * from t order by b; vacuum')
    xml.dom.minidom.parseString('<a>' + '<b c="d">e</b>' * 50 + '</a>').toxml()
    print('done')
"""


def oracle_stacks(pid):
    """What libunwind saw under each hook, without the hook's frames: (block, size, return addresses)."""
    words, hooks, at = array.array("Q", Path("oracle").read_bytes()), library_code(pid), 0
    while at < len(words):
        block, size, *stack = words[at + 1:at + words[at]]
        at += words[at]
        if stack[0] in hooks:
            yield block, size, list(itertools.dropwhile(lambda address: address in hooks, stack))


def compare_with_libunwind(spawn, *command, options=()):
    """Returns the stacks, once they have proved to be libunwind's as far as they go."""
    process = start(spawn, *command, preload=library("oracle.c", "-lunwind", "-ftls-model=initial-exec"))
    record(process, "--raw", *options)
    ours, theirs = [event for event in raw_events() if event.stack], list(oracle_stacks(process.pid))
    assert [(event.address, event.size) for event in ours] == [row[:2] for row in theirs]
    for event, (_, _, expected) in zip(ours, theirs):
        known = event.stack[:-1] if event.stack[-1] == CUT else event.stack
        assert len(known) == len(expected) or event.stack[-1] == CUT
        # A trace has the return address minus one, but the very address that a signal interrupted.
        assert all(right - ip in (0, 1) for ip, right in zip(known, expected)), (event, expected)
    return [event.stack for event in ours]


@pytest.mark.parametrize("command, least", [
    (lambda: (target("stacks.c"), "chains"), 3000),
    (lambda: (target("stacks.c", compiler="clang"), "chains"), 3000),
    (lambda: (target("stacks.c"), "libc"), 100),
    (lambda: (target("stacks.c"), "bx"), 4),
    (lambda: (target("library_user.cpp", "-g0"),), 40),
    (lambda: (sys.executable, "-uc", PYTHON), 1000),
], ids=["gcc_chains", "clang_chains", "libc", "bx", "libstdc++", "python"])
def test_stacks_are_whole_and_equal_libunwinds(spawn, command, least):
    stacks = compare_with_libunwind(spawn, *command())
    assert len(set(stacks)) >= least
    assert not [stack for stack in stacks if stack[-1] == CUT]


def test_a_deep_stack_is_cut_at_the_depth(spawn):
    stacks = compare_with_libunwind(spawn, target("stacks.c"), "deep")
    assert [(len(stack), stack[-1]) for stack in stacks[:4]] == [(257, CUT)] * 4 and stacks[4][-1] != CUT


def test_a_deep_stack_is_whole_when_the_depth_allows(spawn):
    stacks = compare_with_libunwind(spawn, target("stacks.c"), "deep", options=["--depth", 16000])
    assert len(stacks[0]) > 10000 and all(stack[-1] != CUT for stack in stacks)


def test_chains_near_the_depth_are_cut_only_beyond_it(spawn):
    stacks = compare_with_libunwind(spawn, target("stacks.c"), "chains", options=["--depth", 19])
    assert {len(stack) for stack in stacks if stack[-1] == CUT} == {20}
    assert max(len(stack) for stack in stacks if stack[-1] != CUT) == 19


def test_fibers_whose_stacks_come_and_go(spawn):
    report = record(start(spawn, target("stacks.c"), "fibers"))
    assert sum_at(report, "end_chain", "allocations") == (1000,)
    for stack in report["stacks"]:
        functions = [frame["function"] for frame in stack["frames"]]
        assert ("run_chains" if functions[0] == "end_chain" else "main") in functions


def test_a_stack_that_continues_on_another(spawn):
    (stack,) = record(start(spawn, target("stacks.c"), "segments"))["stacks"]
    assert stack["allocations"] == 100 and "run_on_segment" in [frame["function"] for frame in stack["frames"]]


def test_generated_code_with_a_junk_frame_pointer(spawn):
    report = record(start(spawn, target("stacks.c"), "generated"))
    assert sum_at(report, "allocate", "allocations", "temporary") == (1002, 1002)


@pytest.mark.parametrize("options", [(), ("--sample=1",)], ids=["all", "sampled"])
def test_a_frame_that_is_based_on_bx_calls_a_hook(spawn, options):
    process = start(spawn, target("stacks.c"), "bx")
    with recording(process, *options):
        work(process)
    stacks = [[frame["function"] for frame in stack["frames"]] for stack in report_json(TRACE)["stacks"]]
    assert len(stacks) >= 3 and all("main" in stack for stack in stacks)


def test_a_stack_is_cut_where_bx_is_unknown_or_junk(spawn):
    record(start(spawn, target("stacks.c"), "lost_bx"), "--raw")
    stacks = [event.stack for event in raw_events() if event.stack]
    assert [(len(stack), stack[-1]) for stack in stacks] == [(4, CUT)] + [(3, CUT)] * 7


def start_lockless(spawn, mode, **options):
    return start(spawn, target("stacks.c"), mode, preload=library("lockless_allocator.c"), **options)


def test_handlers_that_interrupt_a_hook_are_recorded_too(spawn):
    with open("counts", "w") as counts:
        report = record(start_lockless(spawn, "handlers", stderr=counts), "--summary")
    rounds, interruptions = map(int, Path("counts").read_text().split())
    assert sum_at(report, "allocate", "allocations", "leaked_allocations") == (rounds, 0)
    assert sum_at(report, "interrupt", "allocations", "leaked_allocations") == (interruptions, 0)


@pytest.mark.parametrize("mode", ["jumps", "cancellations"])
def test_recording_goes_on_after_a_hook_was_left_half_way(spawn, mode):
    process = start_lockless(spawn, mode)
    for _ in range(2):
        with recording(process, "--summary"):
            work(process)
        report = report_json(TRACE)
        assert report["complete"] and sum_at(report, "afterwards", "allocations") == (1000,)
