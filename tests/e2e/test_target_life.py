"""Whatever a recorded program does to itself, its trace is right, and detaching leaves it as it was."""

import array
import os
import signal
import subprocess
from pathlib import Path

import pytest

from borrowing import descriptors, status_field
from harness import COMMAND, report_json
from hooking import (ALLOCATORS, TRACE, library, library_code, mappings, record, recording, start, sum_at, target,
                     work)


def leaked(report):
    return sum_at(report, "leak", "leaked_allocations", "leaked_bytes")


def test_nothing_is_written_to_descriptors_that_the_program_reuses(spawn):
    assert leaked(record(start(spawn, target("life.c"), "descriptors"))) == (2000, 2000 * 701)
    assert Path("own").read_bytes() == b""


@pytest.mark.parametrize("mode", ["fork", "clone", "vfork", "spawn"])
def test_a_child_leaves_its_parents_trace_clean(spawn, mode):
    process = start(spawn, target("life.c"), mode)
    with recording(process):
        work(process)
    report = report_json(TRACE)
    assert report["complete"] and report["end_reason"] == "detached" and leaked(report) == (2000, 2000 * 701)


@pytest.mark.parametrize("mode, reason, status", [
    ("kill", "died", -signal.SIGKILL), ("crash", "died", -signal.SIGSEGV), ("_exit", "exited", 0),
    ("daemon", "died", 0), ("vfork_then_kill", "died", -signal.SIGKILL), ("exec", "exec", 0),
])
def test_every_finished_call_is_there_however_the_program_ends(spawn, mode, reason, status):
    process = start(spawn, target("life.c"), mode)
    with recording(process):
        process.send()
        if mode in ("daemon", "exec"):
            process.expect("done" if mode == "daemon" else "ready")
        if mode != "exec":
            process.wait()
    report = report_json(TRACE)
    assert (report["complete"], report["end_reason"], leaked(report)) == (True, reason, (1000, 1000 * 701))
    assert process.finish() == status


@pytest.mark.parametrize("part, byte", [("all", 0), ("all", 255), ("all", 3), ("alive_flag", 0), ("chunk_in_use", 255),
                                        ("slots", 1), ("state", 0)])
def test_scribbling_over_the_shared_memory_never_gives_a_wrong_figure(spawn, part, byte):
    process = start(spawn, target("life.c"), "scribble", part, byte)
    with recording(process, status=4 if part in ("all", "alive_flag", "state") else (0, 4)):
        work(process)
    report = report_json(TRACE)
    # The other parts can be written again before anyone has looked at them.
    assert not report["complete"] or leaked(report) == (1000, 1000 * 701)


def module_pages(pid):
    """The protection and the contents of each page that comes from the program's own files."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return {page: (mapping.protection, os.pread(memory.fileno(), 4096, page))
                for mapping in mappings(pid) if mapping.path.startswith("/") and "/memfd:" not in mapping.path
                and mapping.protection.startswith("r") for page in range(mapping.start, mapping.end, 4096)}


def state_of(pid):
    pages = {page: (protection, None if "w" in protection else data)
             for page, (protection, data) in module_pages(pid).items()}
    # The command may leave a little code of its own in the padding after the loader's.
    (loader,) = [m for m in mappings(pid) if "/ld-linux" in m.path and "x" in m.protection]
    protection, data = pages[loader.end - 4096]
    pages[loader.end - 4096] = protection, data[:-256]
    return pages, descriptors(pid), os.listdir(f"/proc/{pid}/task")


def pointers_to_hooks(pid):
    code = library_code(pid)
    return [page for page, (_, data) in module_pages(pid).items() if any(w in code for w in array.array("Q", data))]


@pytest.mark.parametrize("allocator, flags", [("glibc", []), ("glibc", ["-fno-PIE", "-no-pie"]), ("jemalloc", [])])
def test_detaching_restores_slots_protections_descriptors_and_threads(spawn, allocator, flags):
    process = start(spawn, target("host.c", *flags), "deep", library("plugin.c"), preload=ALLOCATORS[allocator])
    work(process)
    before = state_of(process.pid)
    with recording(process, "--mmap"):
        work(process)
        assert pointers_to_hooks(process.pid)
    assert state_of(process.pid) == before and not pointers_to_hooks(process.pid)


def test_a_plugin_loaded_meanwhile_is_restored_too(spawn):
    process = start(spawn, target("host.c"), "deep", library("plugin.c"))
    record(process)
    assert not pointers_to_hooks(process.pid)
    work(process)


@pytest.mark.parametrize("allocator", ["glibc", "jemalloc"])
def test_a_second_attach_takes_over_from_a_killed_recorder(spawn, allocator):
    process = start(spawn, target("threads.c"), "churn", 2, 200_000, preload=ALLOCATORS[allocator])
    work(process)
    before = state_of(process.pid)
    recorder = spawn(COMMAND, "--foreground", "--mmap", "-o", "first", process.pid, stderr=subprocess.STDOUT)
    assert "recording" in recorder.read_line()
    process.send()
    recorder.process.kill()
    recorder.wait()
    process.expect("done")
    assert sum_at(record(process), "churn", "allocations", "temporary") == (400_000, 400_000)
    assert state_of(process.pid) == before and not pointers_to_hooks(process.pid)


@pytest.mark.timeout(1800)
def test_the_process_does_not_grow_over_many_cycles(spawn):
    def size_after(cycles):
        for _ in range(cycles):
            with recording(process, "--raw"):
                work(process)
        return status_field(pid, "VmSize"), len(mappings(pid)), int(status_field(pid, "RssAnon"))

    process = start(spawn, target("threads.c"), "churn", 4, 100)
    pid = process.pid
    first, last = size_after(3), size_after(int(os.environ.get("HEAPATTACH_TEST_CYCLES", 20)))
    assert last[:2] == first[:2] and last[2] <= first[2] + 32
