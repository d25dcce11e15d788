"""Programs whose allocations are known give exactly those figures, to us and to heaptrack's reader."""

import os
import re

import pytest

from borrowing import status_field
from harness import TARGETS, report_json, run
from hooking import TRACE, record, recording, start, sum_at, target, work

KEYS = ("allocations", "allocated_bytes", "temporary", "peak_bytes", "leaked_allocations", "leaked_bytes")
SITES = {
    "churn": (5000, 120000, 5000, 0, 0, 0),
    "grow": (10, 5500, 10, 0, 0, 0),
    "make_node": (300, 14400, 0, 14400, 300, 14400),
    "hold": (50, 200000, 1, 200000, 0, 0),
}
MIB = 1 << 20


def place_of(source, function):
    path = TARGETS / "hooking" / source
    (line,) = [number for number, text in enumerate(path.read_text().splitlines(), 1) if f"/* {function} */" in text]
    return function, str(path), line


def places(stack):
    return [(re.sub(r"^shop::|\(.*", "", frame["function"] or ""), frame["file"], frame["line"])
            for frame in stack["frames"]]


@pytest.mark.parametrize("source, compiler, threads, options", [
    ("known.c", "gcc", 1, []), ("known.c", "clang", 8, []), ("known.c", "gcc", 8, ["--raw"]),
    ("known.c", "gcc", 8, ["--summary"]), ("known.cpp", "g++", 1, []), ("known.cpp", "g++", 8, []),
])
def test_every_figure_and_place_is_exact(spawn, source, compiler, threads, options):
    report = record(start(spawn, target(source, compiler=compiler), threads), *options)
    expected = {place_of(source, name): [threads * figure for figure in row] for name, row in SITES.items()}
    found = {}
    for stack in report["stacks"]:
        frames = places(stack)
        found[frames[0]] = [old + stack[key] for old, key in zip(found.get(frames[0], [0] * len(KEYS)), KEYS)]
        if frames[0][0] == "make_node":
            assert frames[1:3] == [place_of(source, "leak"), place_of(source, "work")]
    assert found == expected
    assert [report["totals"][key] for key in KEYS] == [sum(column) for column in zip(*expected.values())]


@pytest.mark.parametrize("source, threads", [("known.c", 1), ("known.cpp", 4)])
def test_heaptrack_print_agrees(spawn, source, threads):
    totals = record(start(spawn, target(source), threads))["totals"]
    printed = run("heaptrack_print", TRACE)
    assert not printed.stderr
    assert f"calls to allocation functions: {totals['allocations']} " in printed.stdout
    assert f"peak heap memory consumption: {totals['peak_bytes'] / 1000:.2f}K" in printed.stdout
    assert f"total memory leaked: {totals['leaked_bytes'] / 1000:.2f}K" in printed.stdout


@pytest.mark.timeout(1800)
def test_blocks_traded_between_threads_never_look_leaked(spawn):
    threads = max(8, 2 * os.cpu_count())
    rounds = int(os.environ.get("HEAPATTACH_TEST_EVENTS", 2_000_000)) // 2 // threads
    process = start(spawn, target("threads.c"), "trade", threads, rounds,
                    env={"GLIBC_TUNABLES": "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0"})
    with recording(process, "--summary"):
        work(process, timeout=1800)
    report = report_json(TRACE)
    assert report["complete"] and not report["missed_frees"]
    assert (report["totals"]["allocations"], report["totals"]["leaked_allocations"]) == (threads * rounds, 0)
    assert report["totals"]["peak_bytes"] <= (64 + 2 * threads) * 136


def peak_added(process, *options):
    """Records a piece of work. Returns its report, and what that added to the most memory the process has had."""
    work(process)
    before = int(status_field(process.pid, "VmRSS"))
    report = record(process, *options)
    return report, (int(status_field(process.pid, "VmHWM")) - before) * 1024


@pytest.mark.parametrize("threads, rounds, budget", [(8, 300_000, 16 * MIB), (2000, 1000, 128 * MIB)])
def test_busy_threads_stay_in_the_memory_budget(spawn, threads, rounds, budget):
    report, added = peak_added(start(spawn, target("threads.c"), "churn", threads, rounds), "--summary")
    assert sum_at(report, "churn", "allocations", "temporary") == (threads * rounds,) * 2
    assert added <= budget


def test_short_threads_and_their_destructors_are_counted_in_little_memory(spawn):
    count = int(os.environ.get("HEAPATTACH_TEST_THREADS", 5000))
    report, added = peak_added(start(spawn, target("threads.c"), "come_and_go", 2, count // 2))
    for function in ("live_briefly", "destroy_value"):
        assert sum_at(report, function, "allocations", "leaked_allocations") == (count, 0)
    assert added <= 16 * MIB


@pytest.mark.parametrize("mode, threads", [("relay", 1), ("converse", 2)])
def test_a_block_freed_by_another_thread_is_not_temporary(spawn, mode, threads):
    totals = record(start(spawn, target("threads.c"), mode, threads, 200))["totals"]
    assert totals["allocations"] >= 200 and totals["temporary"] == 0
