"""The checks behind tests/soak/run.py. The name keeps them out of the ordinary test run."""

import itertools
import os
import signal
from pathlib import Path

import pytest

from borrowing import (CHILD_STEPS, IS_ROOT, allocator_flags, attach_while_executing, cycle, cycle_while_forking,
                       descriptors, expect_alive, expect_intact, plugin, ready, record_leak,
                       record_with_fewest_calls_allowed, state_target, status_field, survives_each_kill, target,
                       wait_until_asleep)
from entries import ARCHIVES, FIXED, changed_code, debug, entry_target, without_write_execute
from harness import heapattach, report_json
from hooking import TRACE, recording, work
from recording import has_channel
from services import SERVICES, survives_cycles

CYCLES = int(os.environ["SOAK_CYCLES"])
SYSROOTS = [Path(path) for path in os.environ["SOAK_SYSROOTS"].split(os.pathsep) if path]

TARGETS = [("busy", mode, threads) for mode in ("arena", "dlopen", "fork") for threads in (1, 3)]
TARGETS += [("busy", "mmap", 1), ("busy", "callback", 1), ("busy", "threads", 3), ("signals",)]

WARM_UP = 10
SLACK_KIB = 512


def least_size(process):
    """The targets map and unmap all the time, so each figure is the lowest of many looks."""
    # A thread that was in a hook at the detach keeps the channel mapped until a later one.
    for _ in range(10):
        if has_channel(process.pid):
            cycle(process.pid)
    looks = [(len(descriptors(process.pid)), len(Path(f"/proc/{process.pid}/maps").read_text().splitlines()),
              int(status_field(process.pid, "RssAnon")) + int(status_field(process.pid, "RssShmem")))
             for _ in range(300)]
    return [min(figure) for figure in zip(*looks)]


@pytest.mark.parametrize("command", TARGETS, ids=lambda command: "-".join(map(str, command)))
def test_cycles_leave_the_target_alive_and_no_larger(spawn, command):
    process = ready(spawn(target(command[0]), *command[1:], plugin()))
    cycle(process.pid, WARM_UP)
    files, mappings, memory = least_size(process)
    for _ in range(-(-CYCLES // len(TARGETS))):
        cycle(process.pid)
        expect_alive(process)
    later_files, later_mappings, later_memory = least_size(process)
    # A plugin that is half loaded, or another thread's arena, accounts for a few.
    assert later_files <= files + 1
    assert later_mappings <= mappings + 8
    assert later_memory <= memory + SLACK_KIB


ENTRY_TARGETS = {"glibc": (), "jemalloc": ARCHIVES["jemalloc"], "tcmalloc-fixed": (*FIXED, *ARCHIVES["tcmalloc"])}


@pytest.mark.parametrize("may_write_code", [True, False], ids=["plain", "no-write-execute"])
@pytest.mark.parametrize("allocator", ENTRY_TARGETS)
def test_entries_are_patched_under_running_threads_and_a_debugger(spawn, allocator, may_write_code):
    wrapper = [] if may_write_code else [without_write_execute()]
    process = ready(spawn(*wrapper, entry_target("stored.c", *ENTRY_TARGETS[allocator]), "busy"))
    options = [] if IS_ROOT else ["--ignore-seccomp"]
    for _ in range(-(-CYCLES // 1000)):
        cycle(process.pid, 50, *options)
        heapattach("--force", "-o", "debugged.zst", "--sample", "64k", *options, process.pid)
        debug(process.pid, "malloc", "calloc", "realloc", "free")
        heapattach("--detach", *options, process.pid)
        assert process.ask() == "done" and not changed_code(process.pid)


def test_a_kill_at_every_step_of_patching_leaves_no_byte_behind(spawn):
    def check(process):
        assert process.ask() == "done" and not changed_code(process.pid)
    program = entry_target("stored.c", *ENTRY_TARGETS["tcmalloc-fixed"])
    survives_each_kill(lambda: ready(spawn(program, "calls")), check, itertools.count(1))


@pytest.mark.parametrize("name", SERVICES)
def test_real_services_take_fifty_cycles_under_load(name):
    survives_cycles(name, 50)


def test_a_thread_restores_itself_after_a_kill_at_every_step(spawn):
    survives_each_kill(lambda: state_target(spawn), expect_intact, itertools.count(1))


@pytest.mark.parametrize("allocator", [None, "jemalloc"])
def test_forks_go_on_after_a_kill_at_every_step(spawn, allocator):
    program = target("forker", *allocator_flags(allocator))
    survives_each_kill(lambda: ready(spawn(program, "none")), expect_alive, itertools.count(1))


@pytest.mark.parametrize("allocator", [None, "jemalloc"])
@pytest.mark.parametrize("cycles_each", [1, 50], ids=["first-attach", "repeated"])
def test_no_child_that_is_forked_during_200_cycles_under_load_hangs_or_fails(spawn, cycles_each, allocator):
    ready(spawn(target("busy"), "arena", 2))
    for step in itertools.islice(itertools.cycle(CHILD_STEPS), 200 // cycles_each):
        cycle_while_forking(spawn, step, cycles_each, *allocator_flags(allocator))


def test_no_exec_is_held_up_by_2000_attaches(spawn):
    attach_while_executing(spawn, 2000)


def in_sysroot(sysroot, name, *flags):
    libraries = sysroot / "lib64"
    return target(name, *flags, f"--sysroot={sysroot}", "-nostdinc", f"-isystem{sysroot}/usr/include",
                  "-iwithprefix", "include", f"-B{sysroot}/usr/lib64", f"-L{libraries}", "-ldl",
                  f"-Wl,--disable-new-dtags,-rpath={libraries},--dynamic-linker={libraries}/ld-linux-x86-64.so.2")


def test_other_releases_of_glibc(spawn, sysroot):
    def start(name, *arguments, flags=()):
        process = ready(spawn(in_sysroot(sysroot, name, *flags), *arguments))
        assert str(sysroot) in Path(f"/proc/{process.pid}/task/{max(os.listdir(f'/proc/{process.pid}/task'))}/maps"
                                    ).read_text()
        return process

    for mode in "plain", "beside-main", "coroutine":
        record_leak(start("confined", mode))
    process = start("state", flags=["-lm"])
    cycle(process.pid, 2)
    expect_intact(process)
    process = start("blocked", "nanosleep")
    cycle(process.pid, 2)
    wait_until_asleep(process.pid)
    os.kill(process.pid, signal.SIGUSR1)
    process.expect("woken")
    process = start("idle")
    cycle(process.pid, 2)
    assert process.ask() == "alive"
    for _ in range(10):
        with start("forker", "dlopen", plugin()) as process:
            cycle(process.pid)
            expect_alive(process)
    if IS_ROOT:
        record_with_fewest_calls_allowed(spawn, in_sysroot(sysroot, "confined"))
    for mode, threads in itertools.product(["arena", "mmap", "aligned", "dlopen", "fork"], [1, 3]):
        with start("busy", mode, threads, plugin()) as process:
            cycle(process.pid, 5)
            expect_alive(process)


def test_a_call_that_glibc_passes_on_has_one_chance_to_be_sampled(spawn, sysroot):
    with recording(process := ready(spawn(in_sysroot(sysroot, "malloc_hook"))), "--sample", "512"):
        work(process)
    assert report_json(TRACE)["totals"]["allocations"] == pytest.approx(150000, rel=0.1)


def pytest_generate_tests(metafunc):
    if "sysroot" in metafunc.fixturenames:
        metafunc.parametrize("sysroot", SYSROOTS, ids=str)
