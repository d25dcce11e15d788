"""Hooks at functions' entries see stored pointers and linked-in allocators, once, and leave no byte behind."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from borrowing import IS_ROOT, cycle, cycle_until_killed, wait_until_asleep
from entries import ARCHIVES, FIXED, PIE, changed_code, debug, entry_target, pad_pages, without_write_execute
from harness import COMMAND, ROOT, heapattach, report_json, run, wait_until
from hooking import ALLOCATORS, TRACE, raw_events, record, record_calls, recording, start, sum_at, target, work
from recording import paths

POSITIONS = pytest.mark.parametrize("position", [PIE, FIXED], ids=["pie", "fixed"])
LINKED_IN = pytest.mark.parametrize("allocator", ARCHIVES)
STORED_CALLS = ["+301", "-301", "+302", "-302", "+303", "-303", "+304", "-304", "+300005", "-300005"]


def sizes(events):
    return [event[0] + event.split()[1] for event in events]


def system_library(name):
    return run("gcc", f"-print-file-name={name}").stdout.strip()


@POSITIONS
@pytest.mark.parametrize("allocator", [*ALLOCATORS, "tbb"])
def test_stored_pointers_are_counted_once(spawn, allocator, position):
    preload = ALLOCATORS.get(allocator, "libtbbmalloc_proxy.so.2")
    process = start(spawn, entry_target("stored.c", *position), "calls", preload=preload)
    for _ in range(2):
        assert sizes(record_calls(process)) == STORED_CALLS
        assert not changed_code(process.pid)


@pytest.mark.parametrize("flags", [PIE, FIXED, ("-fno-plt",)], ids=str)
@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_a_stored_free_still_equals_free(spawn, allocator, flags):
    process = start(spawn, entry_target("stored.c", *flags), "compare", preload=ALLOCATORS[allocator])
    record(process)
    work(process)


def test_a_stored_pointer_that_libc_calls_is_not_taken_for_its_allocators_own_call(spawn):
    process = start(spawn, entry_target("stored.c"), "from_libc")
    work(process)
    events = sizes(record_calls(process))
    assert [event for event in events if event[1:] in ("305", "306", "None")] == ["+306", "-306", "+305", "-305"]


def test_there_is_room_for_pads_without_address_randomisation(spawn):
    if run("setarch", "-R", "true", status=None).returncode:
        pytest.skip("this container forbids turning address randomisation off")
    assert sizes(record_calls(start(spawn, "setarch", "-R", entry_target("stored.c"), "calls"))) == STORED_CALLS


def expect_known_figures(report, suffix=""):
    def figures(function):
        return sum_at(report, function, "allocations", "allocated_bytes", "leaked_allocations")
    prefix = "shop::" if suffix else ""
    assert [figures(prefix + name + suffix) for name in ("churn", "grow", "make_node", "hold")] == [
        (15000, 360000, 0), (30, 16500, 0), (900, 43200, 900), (150, 600000, 0)]


@POSITIONS
@LINKED_IN
@pytest.mark.parametrize("source, suffix", [("known.c", ""), ("known.cpp", "()")])
def test_a_linked_in_allocator_is_exact_twice_over(spawn, source, suffix, allocator, position):
    process = start(spawn, target(source, *position, *ARCHIVES[allocator]), 3)
    for _ in range(2):
        expect_known_figures(record(process), suffix)
        assert not changed_code(process.pid)
    heapattach("check", "--max-leaked", "1M", TRACE)


@pytest.mark.parametrize("source, function", [("known.c", "churn"), ("known.cpp", "shop::churn()")])
@pytest.mark.parametrize("preload", [*ALLOCATORS.values(), "forwarding", None], ids=str)
def test_a_call_has_one_chance_to_be_sampled_however_it_is_passed_on(spawn, source, function, preload):
    linked_in = ARCHIVES["tcmalloc"] if preload is None else ()
    if preload == "forwarding":
        preload = entry_target("forwarding.c", "-shared", "-fPIC", "-fno-builtin", "-Wl,-soname,libtbbmalloc_own.so")
    process = start(spawn, target(source, *linked_in), 30, preload=preload or "")
    # About 7,000 samples, so the bound is eight standard errors wide.
    assert sum_at(record(process, "--sample", "512"), function, "allocations") == (pytest.approx(150000, rel=0.1),)


@LINKED_IN
def test_every_linked_in_operator_counts_once_and_lets_exceptions_pass(spawn, allocator):
    report = record(start(spawn, target("operators.cpp", *ARCHIVES[allocator]), "fail"))
    assert sum_at(report, "work()", "allocations", "leaked_allocations") == (12, 0)


@POSITIONS
@LINKED_IN
def test_a_linked_in_allocator_is_seen_from_the_start_in_every_way_of_recording(allocator, position):
    program = target("known.c", *position, *ARCHIVES[allocator])
    for options in [], ["--summary"], ["--raw"], ["--sample", "1"], ["--mmap"]:
        heapattach("run", "--force", "-o", TRACE, *options, "--", program, 3, input="\n")
        expect_known_figures(report_json(TRACE))


def test_a_forked_child_has_the_linked_in_allocator_hooked_too(spawn):
    program = target("../growing_service.c", *ARCHIVES["jemalloc"])
    service = start(spawn, program)
    heapattach("--children", service.pid)
    assert service.ask("lasting-child 100") == "done"
    traces = paths(heapattach("--detach", service.pid))
    report = report_json(*traces)
    assert sum_at(report, "by_malloc", "leaked_bytes") == (100 * 1024,) and not report["warnings"]
    (child,) = Path(f"/proc/{service.pid}/task/{service.pid}/children").read_text().split()
    assert not changed_code(child)


@POSITIONS
@pytest.mark.parametrize("flags", [["-fcf-protection=none"], ["-fcf-protection=full"], ["-O0"],
                                   ["-fcf-protection=full", "-fno-omit-frame-pointer"]], ids=" ".join)
def test_a_programs_own_malloc(spawn, position, flags):
    allocator = ROOT / "tests" / "targets" / "hooking" / "lockless_allocator.c"
    process = start(spawn, entry_target("stored.c", allocator, *position, *flags), "calls")
    assert sizes(record_calls(process)) == STORED_CALLS


def prefixed_jemalloc(prefix):
    names = "malloc calloc realloc free posix_memalign aligned_alloc memalign valloc mallocx rallocx xallocx sdallocx"
    renames = [f"--redefine-sym={name}={prefix}{name}" for name in [*names.split(), "dallocx", "malloc_usable_size"]]
    run("objcopy", *renames, system_library("libjemalloc_pic.a"), "own.a")
    return [f'-DPREFIX="{prefix}"', Path("own.a").resolve(), "-lm"]


PREFIXED_CALLS = ["+401", "-401", "+40002", "-40002", "+403", "-403", "+404", "-404"]


@pytest.mark.parametrize("prefix", ["je_", "_rjem_", "acme_je_"])
def test_jemalloc_with_any_prefix(spawn, prefix):
    assert sizes(record_calls(start(spawn, entry_target("prefixed.c", *prefixed_jemalloc(prefix))))) == PREFIXED_CALLS


@pytest.mark.parametrize("flags", [["-Wl,--exclude-libs,ALL"], ["-s"], ["-s", "-Wl,-Bsymbolic"]], ids=" ".join)
def test_a_librarys_private_allocator(spawn, flags):
    library = entry_target("prefixed.c", "-DLIBRARY", "-shared", "-fPIC", *flags, *prefixed_jemalloc("db_"))
    assert sizes(record_calls(start(spawn, entry_target("prefixed.c", "-DHOST", library)))) == PREFIXED_CALLS


def test_a_private_allocators_rounding_is_not_taken_for_glibcs(spawn):
    with recording(process := start(spawn, entry_target("prefixed.c", *prefixed_jemalloc("je_")))):
        work(process)
    assert "\n#F " not in Path(TRACE).read_text()


def start_host_of_private_jemalloc(spawn, mode, *flags):
    plugin = entry_target("prefixed.c", "-DLIBRARY", "-shared", "-fPIC", "-Wl,--exclude-libs,ALL", *flags,
                          *prefixed_jemalloc("db_"))
    # jemalloc's thread-local variables need more room than the loader keeps for plugins.
    room = {"GLIBC_TUNABLES": "glibc.rtld.optional_static_tls=65536"}
    return plugin, start(spawn, target("host.c"), mode, plugin, env=room)


def test_a_late_module_is_named_while_recording_though_no_hook_meets_it(spawn):
    plugin, process = start_host_of_private_jemalloc(spawn, "load_only")
    with recording(process):
        work(process)
        wait_until(lambda: f"{plugin} was loaded after" in Path(TRACE).read_text())


@pytest.mark.parametrize("flags, note", [([], "after the recording began, so calls to what it holds (jemalloc)"),
                                         (["-s"], "holds a jemalloc of its own")], ids=["named", "stripped"])
def test_a_private_allocator_that_is_not_hooked_is_named(spawn, flags, note):
    plugin, process = start_host_of_private_jemalloc(spawn, "deep", *flags)
    for is_loaded in False, True:
        with recording(process):
            work(process)
        report = report_json(TRACE)
        is_hooked = is_loaded and not flags
        assert [note in text and str(plugin) in text for text in report["warnings"] if "jemalloc" in text] == [
            True] * (not is_hooked)
        assert sum_at(report, "use_own_allocator", "allocations") == (4 if is_hooked else 1,)


def test_a_stripped_allocator_is_found_in_the_debug_file_or_rules_out_a_pass(spawn):
    shutil.copy(entry_target("prefixed.c", *prefixed_jemalloc("je_")), "program")
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", "program").stdout)[1]
    Path("debug/.build-id", build_id[:2]).mkdir(parents=True)
    run("objcopy", "--only-keep-debug", "program", f"debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug")
    run("strip", "program")
    process = start(spawn, "./program")
    with recording(process) as attached:
        work(process)
    assert "jemalloc linked in statically" in attached.stderr and "--debug-dir" in attached.stderr
    heapattach("check", "--max-leaked", "1G", TRACE, status=4)
    assert sum_at(record(process, "--debug-dir", "debug"), "use_own_allocator", "allocations") == (4,)


@pytest.mark.parametrize("is_mangled", [False, True])
def test_a_global_allocator_of_rust(spawn, is_mangled):
    names = [f'-D{name.upper()}="_RNvCs1a2b_7___rustc{len(name) + 7}___rust_{name}"'
             for name in ("alloc", "dealloc", "realloc") if is_mangled]
    with recording(process := start(spawn, entry_target("global_allocator.c", *names))) as attached:
        work(process)
    report = report_json(TRACE)
    (note,) = report["warnings"]
    assert "global allocator inlined" in note and note in attached.stderr
    assert sum_at(report, "work", "allocations", "allocated_bytes", "leaked_bytes") == (3, 1506, 503)
    assert report["totals"]["allocations"] == 3


def test_a_global_allocator_whose_inlined_frees_are_missed_rules_out_a_pass(spawn):
    with recording(process := start(spawn, entry_target("global_allocator.c", "-DINLINED"))):
        work(process)
    assert "missed frees show" in heapattach("check", "--max-allocations", "1000", TRACE, status=4).stdout


def test_a_global_allocator_that_only_wraps_malloc_is_seen_there_though_it_is_inlined(spawn):
    report = record(start(spawn, entry_target("global_allocator.c", "-DINLINED", "-fno-plt")))
    assert (report["totals"]["allocations"], report["totals"]["leaked_bytes"]) == (5, 503 + 16)


def test_an_allocator_that_was_inlined_is_hooked_at_a_known_wrapper_or_rules_out_a_pass(spawn):
    assert sum_at(record(start(spawn, entry_target("inlined.c"))), "work", "allocated_bytes") == (112,)
    process = start(spawn, entry_target("inlined.c", "-DWRAPPER=get_memory"))
    with recording(process):
        work(process)
    assert "inlined jemalloc into get_memory" in heapattach("check", "--max-leaked", "1G", TRACE, status=4).stdout


@pytest.mark.parametrize("slow_path, remainder, callee", [
    ("_mi_malloc_generic", "mi_other", "slow_path"), ("_mi_malloc_generic.constprop.0", "mi_other", "slow_path"),
    ("_Z18_mi_malloc_genericP9mi_heap_sm.constprop.0", "mi_other", "slow_path"),
    ("_mi_malloc_generic", "mi_calloc.constprop.0", "remainder_of_allocator"),
    ("_mi_malloc_generic", "_ZL38mi_heap_malloc_zero_aligned_at_genericm", "remainder_of_allocator")])
def test_a_mimalloc_with_no_entry_left_rules_out_a_pass(spawn, slow_path, remainder, callee):
    names = f'-DSLOW_PATH="{slow_path}"', f'-DREMAINDER="{remainder}"', f"-DCALLEE={callee}"
    with recording(process := start(spawn, entry_target("dissolved.c", *names))) as attached:
        work(process)
    assert "inlined mimalloc into work" in attached.stderr and report_json(TRACE)["traces"][0]["unseen_allocator"]


def test_thread_stacks_are_mappings_and_mallocs_own_are_not(spawn):
    with recording(process := start(spawn, entry_target("thread_stacks.c")), "--mmap"):
        work(process)
    report = report_json(TRACE, "--mmap")
    (leak,) = [stack for stack in report["stacks"] if stack["leaked_bytes"]]
    assert leak["leaked_bytes"] == 10 * ((1 << 20) + 4096) and "forget_thread" in str(leak["frames"])
    assert report["totals"]["allocations"] == 20


@pytest.mark.parametrize("allocator, exported", [
    ("libjemalloc.so.2", r"alloc|free|memalign|^_Z[nd]"), ("libtcmalloc_minimal.so.4", r"^(tc_|_Z[nd]|[_a-z]+$)"),
    ("libmimalloc.so.2", r"alloc|free|memalign|dup|realpath|expand|_new|^_Z[nd]"), ("libtbbmalloc.so.2", "^scalable_")])
def test_the_table_has_every_function_of_an_allocator_that_takes_or_gives_blocks(spawn, allocator, exported):
    others = (r"(usable|good|malloc)_size|msize|stats|mall(info|opt)|[ns]allocx|version|new_mode|allocation_"
              r"|^m(un|re)?map|sbrk|deferred_free|mi_(heap|subproc)_new|wdupenv|^perftools|^_(init|fini)$")
    symbols = map(str.split, run("nm", "-D", "--defined-only", system_library(allocator)).stdout.splitlines())
    symbols = [(address, name) for address, kind, name in symbols if kind in "TW"]
    listing = heapattach("--dry-run", start(spawn, entry_target("stored.c"), "calls", preload=allocator).pid).stdout
    (rows,) = re.findall(rf"allocator .*/{allocator}.*\n((?: .*\n)+)", listing)
    names = ", ".join(re.findall(r"(?:their entries|that they call): (.*)", rows))
    hooked = {address for address, name in symbols if name in names.split(", ")}
    wanted = [(address, name) for address, name in symbols if re.search(exported, name) and not re.search(others, name)]
    assert len(wanted) > 7 and [name for address, name in wanted if address not in hooked] == []


def test_mimallocs_functions_of_other_shapes(spawn):
    events = record_calls(start(spawn, target("vendors.c"), "mimalloc_shapes", preload=ALLOCATORS["mimalloc"]))
    assert sizes(events) == ["+30", "-30", "+4000", "-4000", "+8", "-8", "+2", "-2", "+4", "-4"]


BUSY = {"glibc": (), "jemalloc-fixed": (*FIXED, *ARCHIVES["jemalloc"]), "tcmalloc": ARCHIVES["tcmalloc"]}


@pytest.mark.parametrize("allocator", BUSY)
def test_threads_run_through_entries_while_those_are_patched(spawn, allocator):
    process = start(spawn, entry_target("stored.c", *BUSY[allocator]), "busy")
    cycle(process.pid)
    pages = pad_pages(process.pid)
    cycle(process.pid, 15)
    work(process)
    assert not changed_code(process.pid) and 0 < pages == pad_pages(process.pid)


@pytest.mark.parametrize("allocator", BUSY)
def test_a_debugger_can_stop_in_hooked_functions(spawn, allocator):
    process = start(spawn, entry_target("stored.c", *BUSY[allocator]), "busy")
    with recording(process, "--sample", "64k"):
        debug(process.pid, "malloc", "free", "calloc", "realloc")
        work(process)
    assert not changed_code(process.pid)
    work(process)


@pytest.mark.parametrize("allocator", [None, *ARCHIVES])
def test_a_process_that_may_not_make_code_writable(spawn, allocator):
    program = entry_target("stored.c", *ARCHIVES.get(allocator, ()))
    # Address randomisation now and then puts the heap just where a function's only jump would land.
    for _ in range(4):
        process = start(spawn, without_write_execute(), program, "calls")
        with recording(process, "--raw", *[] if IS_ROOT else ["--ignore-seccomp"]) as attached:
            work(process)
        if "could not be hooked" not in attached.stderr:
            break
    assert [("+" if event.stack else "-") + str(event.size) for event in raw_events()] == STORED_CALLS
    assert not changed_code(process.pid)


@pytest.mark.parametrize("wrapper", [without_write_execute, lambda: target("no_writable_code.c", "-lseccomp")],
                         ids=["refused", "fatal"])
def test_a_fixed_executable_that_may_not_is_exact_or_says_so(spawn, wrapper):
    process = start(spawn, wrapper(), entry_target("stored.c", *BUSY["jemalloc-fixed"]), "calls")
    if IS_ROOT or wrapper == without_write_execute:
        with recording(process, *[] if IS_ROOT else ["--ignore-seccomp"]):
            work(process)
        report = report_json(TRACE)
        assert report["traces"][0]["unseen_allocator"] or report["totals"]["allocations"] == 5
    work(process)
    assert not changed_code(process.pid)


@pytest.mark.parametrize("tidy_up", ["attach", "detach"])
def test_what_a_killed_recorder_has_patched_is_put_back(spawn, tidy_up):
    process = start(spawn, entry_target("stored.c", *BUSY["jemalloc-fixed"]), "calls")
    recorder = spawn(COMMAND, "--foreground", "--mmap", "-o", "first", process.pid, stderr=subprocess.STDOUT)
    assert "recording" in recorder.read_line()
    recorder.process.kill()
    recorder.wait()
    work(process)
    assert len(changed_code(process.pid)) == 2
    if tidy_up == "attach":
        assert sizes(record_calls(process)) == STORED_CALLS
    else:
        heapattach("--detach", process.pid, status=(0, 4))
    assert not changed_code(process.pid)


def test_a_kill_between_patches_harms_nothing(spawn):
    process = start(spawn, entry_target("stored.c", *ARCHIVES["tcmalloc"]), "calls")
    cycle(process.pid)
    step, changes = 1, set()
    while cycle_until_killed(process.pid, step):
        changes.add(sum(changed_code(process.pid).values()))
        work(process)
        cycle(process.pid)
        assert not changed_code(process.pid), step
        step += 5
    assert len(changes) > 3 and sizes(record_calls(process)) == STORED_CALLS


def test_a_slow_plan_takes_nothing_from_the_timeout(spawn):
    process = start(spawn, entry_target("stored.c", ROOT / "tests/targets/entries/many_functions.s"), "calls")
    wait_until_asleep(process.pid)
    heapattach("--timeout", "1ms", process.pid)
    # So short a time need not be enough for putting the process back.
    heapattach("--detach", process.pid, status=None)
