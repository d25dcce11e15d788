"""Growth that no hook sees never passes as no leak, and a sound process still passes."""

import json
import os
import resource
from pathlib import Path
from xml.etree import ElementTree

import pytest

from borrowing import plugin, ready, target
from harness import COMMAND, compile_target, heapattach, report_json, run, wait_until
from recording import attach, has_channel, order, paths, preloading
from tracegen import Recording, small_recording

MIB = 1 << 20
ALLOCATORS = {"glibc": "", "jemalloc": "libjemalloc.so.2", "tcmalloc": "libtcmalloc_minimal.so.4"}


def program(*flags):
    return compile_target("growing_service.c", *flags)


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path_factory.getbasetemp()))


@pytest.fixture
def record(spawn):
    """The traces of the manual's recipe, with these requests as the load."""
    def record(*load, warm_up=("idle 0",), options=(), source="growing_service.c", **environment):
        service = ready(spawn(compile_target(source), env={**os.environ, **environment}))
        attach(service.pid, *options, *["--hook-alloc=hide_block"] * ("hidden" in str(load)))
        order(service, *warm_up)
        heapattach("--mark", "warm", service.pid)
        order(service, *load)
        return paths(heapattach("--detach", service.pid))
    return record


def gate(traces, *arguments, status):
    return heapattach("check", "--since", "warm", *(arguments or ["--max-growth", "1M"]), *traces, status=status).stdout


def memory(trace):
    return report_json(trace, "--since", "warm")["rss"]


@pytest.mark.parametrize("options", [[], ["--summary"], ["--raw"], ["--sample", "16k"]], ids=str)
@pytest.mark.parametrize("way", ["hidden", "mmap", "sbrk", "spikes"])
def test_growth_that_no_hook_sees_gets_no_verdict(record, way, options):
    traces = record("malloc 200", f"{way} 8192", options=options)
    assert "unexplained" in gate(traces, status=4)
    assert memory(*traces)["unexplained_bytes"] == pytest.approx(8 * MIB, rel=0.15)
    report = heapattach("report", "--since", "warm", *traces).stdout
    assert "unexplained" in report.splitlines()[0] and "--mmap" in report.splitlines()[0]
    assert "Nothing leaked" not in report
    assert (" temporary" in report) == ("--sample" not in options)
    gate(traces, "--max-growth", "1M", "--heap-only", status=0)
    gate(traces, "--max-growth", "16M", status=0)
    assert "rss-growth is +" in gate(traces, "--max-rss-growth", "4M", status=1)
    gate(traces, "--max-rss-growth", "16M", status=0)


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_a_leak_through_a_stored_pointer_fails(record, allocator):
    assert "by_stored_pointer" in gate(record("pointer 8192", LD_PRELOAD=ALLOCATORS[allocator]), status=1)


def test_new_shared_memory_gets_no_verdict(record):
    gate(record("shared 8192"), status=4)
    gate(record("idle 0", warm_up=["shared 8192"]), status=0)


def test_every_limit_is_in_doubt(record):
    traces = record("mmap 8192")
    for limit in "--max-leaked", "--max-peak", "--max-allocations":
        gate(traces, limit, "500000", status=4)
    gate(traces, "--max-growth", "1M", "--match", "serve", status=4)


@pytest.mark.parametrize("allocator", ALLOCATORS)
@pytest.mark.parametrize("way", ["hidden", "mmap", "spikes"])
def test_it_is_noticed_under_every_allocator(record, allocator, way):
    gate(record(f"{way} 8192", LD_PRELOAD=ALLOCATORS[allocator]), status=4)


@pytest.mark.parametrize("readings, status", [
    ([1, 2, 3, 4, 5, 6, 7, 8], 4), ([3, 30, 24, 20, 16, 11, 9, 8], 4), ([38, 39, 25, 24], 0), ([44, 60, 25, 24], 4),
    ([40, 40, 40], 0)], ids=["untouched", "partly-touched", "decaying", "given-back", "kept"])
def test_large_blocks_that_are_live_at_each_reading_explain_only_what_the_allocator_can_keep(readings, status):
    recording = Recording()
    recording.line(f"#R {MIB:x}")
    recording.mark("warm")
    for mib in readings:
        block = recording.allocate("spike", 40 * MIB)
        recording.line(f"#R {(1 + mib) * MIB:x}")
        recording.tick()
        recording.free(block)
    recording.tick()
    gate([recording.save()], status=status)


@pytest.mark.parametrize("is_unsure, status", [(False, 0), (True, 4)])
@pytest.mark.parametrize("hiding", [["--suppressions", "known"], ["--match", "other"]], ids=str)
def test_a_hidden_stack_explains_growth_only_if_its_frees_were_all_seen(hiding, is_unsure, status):
    Path("known").write_text("leak:^request$\n")
    recording = Recording()
    recording.line(f"#R {MIB:x}")
    recording.mark("warm")
    recording.free(recording.allocate("request", 64), missed=is_unsure)
    recording.allocate("request", 8 * MIB)
    recording.allocate("other", 64)
    recording.line(f"#R {9 * MIB:x}")
    recording.tick()
    verdict = gate([recording.save()], "--max-growth", "1M", *hiding, status=status)
    assert ("a suppression hides" in verdict) == is_unsure


@pytest.mark.parametrize("preload", [*ALLOCATORS.values(), "libtcmalloc_minimal.so.4:libtcmalloc.so.4"])
@pytest.mark.parametrize("request_line, status", [("malloc 10", 0), ("mmap 2048", 4)])
def test_an_allocators_own_tables_are_no_leak_and_hide_none(preload, request_line, status):
    heapattach("run", "-o", "trace", "--", program(), input=f"{request_line}\n",
               env={**os.environ, "LD_PRELOAD": preload})
    heapattach("check", "--max-leaked", "1M", "--max-peak", "1M", "trace", status=status)


def test_a_recorded_leak_fails_and_leaves_nothing_unexplained(record):
    traces = record("malloc 8192", "tiny 300000")
    assert "unexplained" not in gate(traces, status=1)
    assert memory(*traces)["unexplained_bytes"] < MIB / 4
    gate(traces, "--max-growth", "8500k", status=0)
    gate(traces, "--max-growth", "1", "--match", "by_tiny_blocks", status=1)
    gate(traces, "--max-growth", "300000", "--match", "by_tiny_blocks", status=0)


@pytest.mark.parametrize("allocator, way", [*((name, "fragment") for name in ALLOCATORS), ("glibc", "arenas")])
def test_freed_memory_that_the_allocator_keeps_is_no_leak(record, allocator, way):
    traces = record(f"{way} 65536", LD_PRELOAD=ALLOCATORS[allocator])
    gate(traces, status=0)
    account = memory(*traces)
    assert account["allocator_kept_bytes"] == pytest.approx(account["anonymous_growth_bytes"], abs=MIB)
    if allocator == "glibc":
        assert account["allocator_kept_bytes"] > 60 * MIB
        gate(traces, "--max-rss-growth", "1M", status=1)


@pytest.mark.parametrize("warm_up, load", [(["fragment 32768"], []), ([], ["fragment 32768"])])
def test_an_unseen_leak_into_kept_memory_gets_no_verdict(record, warm_up, load):
    gate(record(*load, "hidden 8192", warm_up=warm_up), status=4)


@pytest.mark.parametrize("allocator", ALLOCATORS)
@pytest.mark.parametrize("way", ["mmap-requests", "hidden-requests"])
def test_peaks_that_the_warm_up_had_too_hide_no_leak_under_continuous_load(record, allocator, way):
    for kib, status in (0, 0), (6144, 4):
        traces = record(f"{way} {kib}", warm_up=["busy 2", f"{way} 0"], LD_PRELOAD=ALLOCATORS[allocator])
        gate(traces, status=status)


@pytest.mark.parametrize("count", [1, 1024])
@pytest.mark.parametrize("kib, status", [(1400, 0), (3000, 4)])
def test_an_allocator_may_need_a_little_more_for_the_same_peak_again(kib, status, count):
    recording = Recording()
    for anonymous, label in (8 * MIB, "warm"), (8 * MIB + kib * 1024, "end"):
        blocks = [recording.allocate("request", 4 * MIB // count) for _ in range(count)]
        recording.tick()
        for block in blocks:
            recording.free(block)
        recording.line(f"#R {anonymous:x}")
        recording.mark(label)
    gate([recording.save()], status=status)


@pytest.mark.parametrize("kind", ["profile", "summary"])
@pytest.mark.parametrize("is_touched", [True, False])
@pytest.mark.parametrize("first_size, small_blocks", [(1024 * MIB, 0), (1024 * MIB, 4000), (1, 0), (1, 4000)])
def test_a_large_block_that_was_given_back_hides_no_leak(kind, is_touched, first_size, small_blocks):
    recording = Recording()
    for _ in range(4000):
        recording.allocate("cache", 64)
    for label, size, leak in ("warm", first_size, 0), ("end", 1024 * MIB, 50 * MIB):
        blocks = [recording.allocate("request", 64) for _ in range(small_blocks)]
        blocks.append(recording.allocate("buffer", size))
        recording.line(f"#R {8 * MIB + (size if is_touched else leak):x}")
        recording.tick()
        for block in blocks:
            recording.free(block)
        for anonymous in [8 * MIB + (0 if is_touched else leak)] * 3 + [8 * MIB + leak] * 3:
            recording.line(f"#R {anonymous:x}")
            recording.tick()
        recording.mark(label)
    gate([recording.save(kind=kind)], status=4)


@pytest.mark.parametrize("options", [[], ["--summary"], ["--raw"], ["--sample", "16k"]], ids=str)
def test_an_untouched_buffer_among_small_blocks_from_one_stack_hides_no_leak(record, options):
    gate(record("beside-buffer 0", warm_up=["busy 2"], options=options), status=0)
    gate(record("beside-buffer 51200", warm_up=["busy 2"], options=options), status=4)


@pytest.mark.parametrize("kind", ["profile", "summary", "raw"])
@pytest.mark.parametrize("first_size", [1024 * MIB, 1], ids=["repeated", "new"])
@pytest.mark.parametrize("leak, status", [(3 * MIB, 0), (30 * MIB, 4)])
def test_an_untouched_buffer_adds_nothing_to_what_a_repeated_peak_may_keep(kind, first_size, leak, status):
    recording = Recording()
    for label, size, anonymous in ("warm", first_size, 48 * MIB), ("end", 1024 * MIB, 48 * MIB + leak):
        blocks = [recording.allocate("request", 64 * 1024) for _ in range(640)] + [recording.allocate("buffer", size)]
        recording.line(f"#R {anonymous:x}")
        recording.tick()
        for block in blocks:
            recording.free(block)
        recording.mark(label)
    gate([recording.save(kind=kind)], status=status)


@pytest.mark.parametrize("options", [[], ["--summary"], ["--raw"], ["--sample", "16k"]], ids=str)
@pytest.mark.parametrize("first_mib", [1024, 0], ids=["repeated", "new"])
def test_an_untouched_buffer_beside_repeated_requests_hides_no_leak(record, first_mib, options):
    for mib, status in (0, 0), (20, 4):
        gate(record(f"1024 {mib}", warm_up=[f"{first_mib} 0"], options=options, source="buffer_service.c"),
             status=status)


def leak_beside_buffer(recording, allocate, free):
    """Ends a recording with an unseen leak of 50 MiB, made while the lines hold a buffer that is never touched."""
    for line in allocate, f"#R {58 * MIB:x}", free:
        recording.line(line)
        recording.tick()
    return recording.save(kind="summary")


def warm_summary():
    """Its one stack is node 1, on thread 1."""
    recording = Recording()
    recording.allocate("serve", 64)
    recording.line(f"#R {8 * MIB:x}")
    recording.mark("warm")
    return recording


def test_mappings_that_are_unmapped_in_pieces_hide_no_leak():
    recording = warm_summary()
    for _ in range(200):
        recording.line("#m 1 1 0 1 40000 0 0 3 22\n#m 1 1 0 0 0 0 3f000 3 22\n#m 1 1 0 0 0 1 1000 3 22")
    trace = leak_beside_buffer(recording, "#m 1 1 0 1 40000000 0 0 3 22", "#m 1 1 2 0 0 1 40000000 3 22")
    gate([trace], "--mmap", "--max-growth", "1M", status=4)


def test_an_older_summary_line_that_mixes_sizes_counts_no_longer_than_its_blocks_live():
    recording = warm_summary()
    recording.line("#d 1 1 0 1000 4000000 0 0 0 0\n#d 1 1 0 0 0 1 3ff0000 0 0\n#d 1 1 0 0 0 fff 10000 0 0\n#b")
    recording.tick()
    gate([leak_beside_buffer(recording, "#d 1 1 0 1 40000000 0 0 0 0\n#b", "#d 1 1 2 0 0 1 40000000 0 0\n#b")],
         status=4)


def test_growth_before_the_window_does_not_count(record):
    gate(record("idle 0", warm_up=["mmap 8192", "hidden 8192", "lasting-child 8192"]), status=0)


def test_a_baseline_that_grew_alike_lets_it_pass(record):
    [main], [alike], [worse] = record("mmap 8192"), record("mmap 8192"), record("mmap 16384")
    for limit, status in ("--max-growth", 4), ("--max-rss-growth", 1):
        gate([alike], limit, "1M", "--baseline", main, status=0)
        gate([worse], limit, "1M", "--baseline", main, status=status)


def test_recorded_mappings_explain_their_growth(record):
    traces = record("mmap 8192", options=["--mmap"])
    assert "report --mmap" in gate(traces, status=4)
    assert "unexplained" not in gate(traces, "--mmap", "--max-growth", "9M", status=0)


def test_the_advice_leaves_out_what_was_tried(record):
    assert "record again with --mmap" in gate(record("sbrk 8192"), status=4)
    heapattach("run", "--mmap", "-o", "run", "--", program(), "sbrk", 8192)
    for options, advice in ([], "`report --mmap`"), (["--mmap"], "sbrk"):
        report = heapattach("report", *options, "run").stdout
        assert advice in report and "record again" not in report


def test_a_trace_without_mappings_gives_the_true_cause(record):
    assert "needs --mmap" in heapattach("report", "--mmap", *record("idle 0")).stdout
    assert "made no mapping" in heapattach("report", "--mmap", *record("idle 0", options=["--mmap"])).stdout


def test_a_brief_program_is_measured_before_it_exits():
    heapattach("run", "-o", "run", "--", program(), "mmap", 4096)
    run(program(), "mmap", 4096, env=preloading("alone"))
    heapattach("run", "-o", "sound", "--", program(), "fragment", 4096)
    for trace, status in ("run", 4), ("alone", 4), ("sound", 0):
        heapattach("check", "--max-leaked", "1M", trace, status=status)


def test_what_a_program_does_in_its_first_moment_is_measured():
    for _ in range(10):
        for way, kib in ("mmap", 2048), ("program", 40000):
            heapattach("run", "--force", "-o", "run", "--", program(), way, kib)
            heapattach("check", "--max-leaked", "1800k", "run", status=4)


def test_a_trace_without_readings_cannot_bound_the_process():
    trace = small_recording().save()
    assert "anonymous memory" in heapattach("check", "--max-rss-growth", "1G", trace, status=4).stdout


@pytest.mark.parametrize("way", ["brief-child", "lasting-child", "program"])
def test_a_child_that_leaks_never_passes(record, way):
    traces = record(f"{way} 40000")
    assert "--children" in gate(traces, "--max-growth", "1M", "--junit", "junit.xml", status=4)
    assert "--children" in ElementTree.parse("junit.xml").find(".//error").get("message")
    gate(traces, "--max-growth", "1M", "--heap-only", status=0)
    gate(record(f"{way} 40000", options=["--children"]), status=(1, 4))


def test_a_brief_child_is_noticed_while_strangers_use_up_pids(record, spawn):
    ready(spawn(target("busy"), "threads", 3, plugin()))
    for _ in range(5):
        assert "--children" in gate(record("brief-child 20000"), status=4)


@pytest.mark.parametrize("way", ["mapping-child", "late-child", "lasting-program"])
def test_a_child_that_grows_before_it_has_a_trace_never_passes(record, way):
    gate(record(f"{way} 20000", options=["--children"]), status=(1, 4))
    gate(record(f"{way} 64", options=["--children"]), status=0)


def test_a_fork_that_was_seen_but_never_recorded_does_not_stand_for_its_own_growth():
    heapattach("run", "--children", "-o", "run", "--", program(), "passing-child", 200000)
    assert "could not be recorded" in heapattach("check", "--max-leaked", "1G", "run", status=4).stdout


def test_what_a_new_program_gained_before_it_was_attached_to_is_unexplained(spawn):
    service = ready(spawn(program()))
    attach(service.pid, "--children")
    heapattach("--mark", "warm", service.pid)
    order(service, "lasting-program 20000")
    wait_until(lambda: heapattach("--status", service.pid).stdout.count("paused one thread") == 2)
    heapattach("--mark", "live", service.pid)
    order(service, "idle 0")
    traces = paths(heapattach("--detach", service.pid))
    gate(traces, status=(1, 4))
    gate(traces, "--max-rss-growth", "16M", status=1)
    heapattach("check", "--since", "live", "--max-growth", "1M", *traces, status=0)


def test_a_recording_that_ends_early_still_tells_of_unexplained_growth(spawn):
    service = ready(spawn(program()))
    attach(service.pid, "--max-size", "64k", "-o", "t")
    order(service, "mmap 8192")
    while has_channel(service.pid):
        order(service, "fragment 100")
    closing = heapattach("--detach", service.pid, status=4).stderr
    assert "stopped early" in closing and "unexplained" in closing


def test_a_program_behind_a_wrapper_needs_children():
    command = ["--", "timeout", "60", program(), "malloc"]
    heapattach("run", "-o", "wrapper", *command, 40000)
    assert "--children" in heapattach("check", "--max-leaked", "1M", "wrapper", status=4).stdout
    for kib, status in (40000, 1), (1, 0):
        heapattach("run", "--children", "-o", f"{kib}.%p", *command, kib)
        heapattach("check", "--max-leaked", "1M", *Path().glob(f"{kib}.*"), status=status)


def test_brief_small_helper_commands_spoil_nothing(record):
    traces = record("helpers 1", "helpers 30")
    gate(traces, "--max-growth", "1M", "--junit", "junit.xml", status=0)
    assert "--children" in ElementTree.parse("junit.xml").find(".//system-out").text


def test_children_from_after_a_mark_or_gone_before_it_fit_its_window(record):
    traces = record("lasting-child 100", warm_up=["brief-child 8192"], options=["--children"])
    assert len(traces) == 3
    verdict = json.loads(gate(traces, "--max-growth", "1M", "--json", status=0))
    assert verdict["totals"]["growth_bytes"] == 100 * 1024


def test_descendants_that_could_not_be_recorded_are_in_the_trace(record, monkeypatch):
    static = str(program("-static"))
    traces = record("lasting-child 1", "program 40000", options=["--children"], WORKER=static)
    assert "could not be recorded" in gate(traces, "--max-growth", "1G", "--heap-only", status=4)
    monkeypatch.setenv("WORKER", static)
    heapattach("run", "--children", "-o", "run", "--", program(), "program", 40000)
    assert "could not be recorded" in heapattach("check", "--max-leaked", "1G", "run", status=4).stdout


@pytest.mark.parametrize("limit, most, fits", [
    (resource.RLIMIT_AS, 3 << 30, True), (resource.RLIMIT_AS, 600 * MIB, False), (resource.RLIMIT_NOFILE, 200, False)])
def test_a_recorder_at_its_own_limits_ends_with_whole_traces(spawn, limit, most, fits):
    if limit == resource.RLIMIT_AS and "asan" in run("nm", "-D", COMMAND).stdout:
        limit, most = resource.RLIMIT_NOFILE, 2000 if fits else 200  # The sanitizer reserves terabytes.
    service = ready(spawn(program()))
    heapattach("--children", "-o", "t", service.pid, preexec_fn=lambda: resource.setrlimit(limit, (most, most)))
    order(service, *["lasting-child 1"] * 60)
    traces = paths(heapattach("--detach", service.pid, status=0 if fits else (0, 4)))
    assert sorted(traces) == sorted(Path.cwd().iterdir())
    report = report_json(*traces)
    assert report["complete"] and report["totals"]["leaked_bytes"] == 1024 * (len(traces) - 1) > 0
    assert (len(traces) == 61) == fits != ("could not be recorded" in str(report["warnings"]))
