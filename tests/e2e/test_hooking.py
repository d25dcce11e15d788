"""Every way to reach an allocator is seen, once, and behaves as it did without the hooks."""

import re
import shutil
import struct
import sys
from pathlib import Path

import pytest

from harness import heapattach, report_json, run
from hooking import ALLOCATORS, TRACE, library, record, record_calls, recording, start, sum_at, target, work


def pairs(allocate, free, *sizes):
    return [event for size in sizes for event in (f"+{allocate} {size}", f"-{free} {size}")]


@pytest.mark.parametrize("flags", [
    "-Wl,-z,lazy", "-Wl,-z,now", "-Wl,-z,lazy,-z,norelro", "-Wl,-z,now,-z,norelro", "-fno-plt",
    "-fcf-protection -Wl,-z,ibtplt", "-Wl,--hash-style=sysv,-z,noseparate-code",
])
@pytest.mark.parametrize("position", ["-fPIE -pie", "-fno-PIE -no-pie"])
def test_each_way_of_linking_is_hooked_twice_over(spawn, position, flags):
    process = start(spawn, target("calls.c", *position.split(), *flags.split()), "slots")
    expected = pairs("malloc", "free", 101, 102, 103) + pairs("valloc", "free", 104) + pairs("malloc", "free", 5)
    assert record_calls(process) == expected
    assert record_calls(process) == expected
    work(process)


PYTHON = "import sys\nprint('ready')\nfor line in sys.stdin:\n    kept = bytearray(7654321)\n    print('done')"
NODE = "process.stdin.on('data', () => { kept = Buffer.alloc(7654322); console.log('done'); }); console.log('ready')"


@pytest.mark.parametrize("command", [(sys.executable, "-uc", PYTHON), ("node", "-e", NODE)], ids=["python", "node"])
def test_interpreters_that_take_the_address_of_malloc(spawn, command):
    process = start(spawn, *command)
    for _ in range(2):
        with recording(process, "--raw"):
            work(process)
        assert Path(TRACE).read_text().count(f"\n+ {7654322:x} ") == 1
    work(process)


def test_the_whole_c_family(spawn):
    events = record_calls(start(spawn, target("calls.c"), "family"))
    # Before glibc 2.38 these two are one function.
    assert [event.replace("aligned_alloc", "memalign") for event in events] == [
        "+calloc 202", "-realloc 202", "+realloc 203", "-reallocarray 203", "+reallocarray 204", "-free 204",
        *pairs("posix_memalign", "free", 205), *pairs("memalign", "free", 256, 207), *pairs("valloc", "free", 208),
        *pairs("pvalloc", "free", 209)]


def test_calls_inside_libc(spawn):
    report = record(start(spawn, target("calls.c"), "inside_libc"))
    leaks = [stack for stack in report["stacks"] if stack["leaked_allocations"]]
    assert sorted(stack["leaked_bytes"] for stack in leaks) == [21, 120, 301]
    assert all("inside_libc" in [frame["function"] for frame in stack["frames"]] for stack in leaks)


def test_failing_calls_keep_their_result_errno_and_block(spawn):
    events = record_calls(start(spawn, target("calls.c"), "failures"))
    assert events == ["+malloc 301", *pairs("malloc", "realloc", 302), *pairs("malloc", "free", 0)]


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_every_new_and_delete_counts_once(spawn, allocator):
    report = record(start(spawn, target("operators.cpp"), preload=ALLOCATORS[allocator]))
    size = sum(range(1001, 1007)) + sum(range(1024, 1345, 64))
    assert sum_at(report, "work()", "allocations", "allocated_bytes", "temporary") == (12, size, 12)
    assert report["totals"]["allocations"] == 12


# mimalloc built as C aborts where the others throw.
@pytest.mark.parametrize("allocator", ["glibc", "jemalloc", "tcmalloc"])
def test_bad_alloc_passes_through(spawn, allocator):
    report = record(start(spawn, target("operators.cpp"), "fail", preload=ALLOCATORS[allocator]))
    assert sum_at(report, "work()", "allocations", "leaked_allocations") == (12, 0)


@pytest.mark.parametrize("allocator", ["jemalloc", "tcmalloc", "mimalloc"])
def test_an_allocators_own_functions(spawn, allocator):
    events = record_calls(start(spawn, target("vendors.c"), allocator, preload=ALLOCATORS[allocator]))
    assert [event[0] + event.split()[1] for event in events] == ["+100", "-100", "+2000", "-2000", "+2010", "-2010"]


def plugin_figures(report, leaking="plugin_leak"):
    return [sum_at(report, function, "allocations", "leaked_bytes")
            for function in ("plugin_construct", "plugin_make", leaking)]


@pytest.mark.parametrize("flags", [[], ["-fno-PIE", "-no-pie"]])
def test_plugins_load_by_the_callers_path_and_keep_their_names(spawn, flags):
    Path("plugins").mkdir()
    for name in ("first", "other"):
        shutil.copy(library("plugin.c", f"-DNAME={name}"), f"plugins/{name}.so")
    shutil.copy(target("host.c", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/plugins", *flags), "host")
    process = start(spawn, "./host", "reopen", "first.so", "first.so", "$ORIGIN/plugins/other.so", "first.so")
    for options in ([], ["--raw"]):
        report = record(process, *options)
        assert plugin_figures(report, "first") == [(400, 0), (4, 0), (3, 3 * 502)]
        assert sum_at(report, "other", "leaked_bytes") == (502,)


def test_modules_that_libc_loads_by_itself(spawn):
    report = record(start(spawn, target("host.c"), "convert"))
    assert [stack["leaked_allocations"] for stack in report["stacks"]
            if stack["frames"][0]["module"].endswith("/UTF-16.so")] == [1]


def test_a_wrapper_that_uses_rtld_next_is_counted_once(spawn):
    process = start(spawn, target("host.c"), "reopen", library("plugin.c"), preload=library("allocator.c"))
    assert plugin_figures(record(process)) == [(100, 0), (1, 0), (1, 502)]
    work(process)


@pytest.mark.parametrize("mode", ["deep", "apart"])
@pytest.mark.parametrize("loaded_before", [False, True])
@pytest.mark.parametrize("wrapped", ["host", "plugin"])
def test_a_plugin_with_another_allocator_keeps_it(spawn, mode, loaded_before, wrapped):
    wrapper = library("allocator.c")
    plugin = library("plugin.c", *([wrapper] if wrapped == "plugin" else []))
    process = start(spawn, target("host.c"), mode, plugin, preload=wrapper if wrapped == "host" else "")
    if loaded_before:
        work(process)
    with recording(process):
        work(process)
    report = report_json(TRACE)
    assert report["complete"] and plugin_figures(report)[1:] == [(1, 0), (1, 502)]
    # Its constructor has run before the hooks could know of its allocator.
    is_late = not loaded_before and (mode, wrapped) != ("deep", "host")
    assert ["allocator of its own" in str(warning) for warning in report["warnings"]] == [True] * is_late
    work(process)


def test_a_c_host_runs_a_throwing_plugin(spawn):
    process = start(spawn, target("host.c"), "reopen", library("throwing_plugin.cpp"))
    assert sum_at(record(process), "plugin_run", "leaked_bytes") == (502,)
    work(process)


def test_a_librarys_pointer_to_free_is_followed_into_the_programs_copy(spawn):
    process = start(spawn, target("plugin_user.c", library("plugin.c")))
    assert record_calls(process) == pairs("malloc", "free", 503)
    work(process)


def test_the_hooks_stay_out_of_a_clock_that_allocates(spawn):
    process = start(spawn, target("plugin_user.c", library("plugin.c")), preload=library("clock.c"))
    assert record_calls(process) == pairs("malloc", "free", 503)


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_a_program_under_a_sanitizer(spawn, sanitizer):
    # Older sanitizers cannot cope with much address randomisation, and a container may forbid turning it off.
    prefix = ["setarch", "-R"] if run("setarch", "-R", "true", status=None).returncode == 0 else []
    process = start(spawn, *prefix, target("known.c", f"-fsanitize={sanitizer}"), 2)
    for _ in range(2):
        assert sum_at(record(process), "make_node", "leaked_bytes") == (28800,)


def test_frees_through_a_copied_pointer_are_seen(spawn):
    assert record_calls(start(spawn, target("calls.c"), "hidden_frees")) == pairs("malloc", "free", *[400] * 100)


def test_a_slot_that_is_reached_twice_is_not_taken_for_unhooked(spawn):
    """As the loader's own slots are before glibc 2.32. Here one table of relocations takes in the other."""
    program = target("calls.c", "-Wl,-z,now")
    dynamic = run("readelf", "-d", program).stdout
    sizes = {tag: int(size) for tag, size in re.findall(r"\((\w+)\) +(\d+) \(bytes", dynamic)}
    entry, image = struct.Struct("QQ").pack, program.read_bytes()
    dt_relasz = 8
    assert image.count(entry(dt_relasz, sizes["RELASZ"])) == 1
    shutil.copy(program, "calls")
    Path("calls").write_bytes(
        image.replace(entry(dt_relasz, sizes["RELASZ"]), entry(dt_relasz, sizes["RELASZ"] + sizes["PLTRELSZ"])))
    record(start(spawn, "./calls", "slots"))


def test_calls_that_an_auditor_watches_are_said_to_be_unseen(spawn):
    process = start(spawn, target("calls.c", "-Wl,-z,lazy"), "slots", env={"LD_AUDIT": str(library("auditor.c"))})
    work(process)
    with recording(process):
        work(process)
    assert re.search("LD_AUDIT|dlmopen", str(report_json(TRACE)["warnings"]))
    heapattach("check", "--max-leaked", "1G", TRACE, status=4)


def test_hooking_a_new_plugin_leaves_the_loaders_list_lock_alone(spawn):
    """A child that is forked while that lock is held would hang."""
    process = start(spawn, target("listing.c"), library("throwing_plugin.cpp"))
    with recording(process):
        work(process, timeout=20)
