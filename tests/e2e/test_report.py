"""What `report` and `diff` show."""

import json
import os
import pty
import random
import select
import subprocess
from pathlib import Path

import pytest

from harness import COMMAND, TIMEOUT, heapattach, report_json, run
from tracegen import FIGURES, Recording, by_function, figures, foreign_trace, functions, raw_address, small_recording


@pytest.mark.parametrize("name, totals", [
    ("small.gz", (2896, 132794486, 996970, 37, 30463)),
    ("embedded-suppressions.zst", (5, 72714, 72714, 4, 10)),
    ("qt-app.zst", (278534, 117696682, 12222213, 15417, 1047379)),
])
def test_totals_of_heaptracks_traces_are_exact(name, totals):
    report = json.loads(heapattach("report", "--json", "--no-trace-suppressions", foreign_trace(name)).stdout)
    keys = ("allocations", "allocated_bytes", "peak_bytes", "leaked_allocations", "leaked_bytes")
    assert tuple(report["totals"][key] for key in keys) == totals
    assert report["complete"]


def random_recording(generator):
    recording, live = Recording(), []
    stacks = [f"{leaf} {middle} main" for leaf in ("ant", "bee", "cat") for middle in ("dog", "eel")]
    for step in range(300):
        chance = generator.random()
        if step in (80, 220):
            recording.mark("first" if step == 80 else "second")
        elif chance < 0.15:
            recording.tick(generator.choice((0, 10, 10, 300)))
        elif chance < 0.6 or not live:
            live.append(recording.allocate(generator.choice(stacks), generator.choice((0, 8, 24, 100, 4096)),
                                           generator.choice(("main", "worker-1", "worker-2"))))
        else:
            recording.free(live.pop(generator.choice((-1, generator.randrange(len(live))))))
    return recording


@pytest.mark.parametrize("kind", ["profile", "summary", "raw"])
def test_analysis_equals_a_naive_model(kind):
    for seed in range(80):
        generator = random.Random(seed)
        recording = random_recording(generator)
        middle = recording.ms // 2
        since, until = generator.choice((
            (None, None), ("first", None), ("first", "second"), (None, "second"), (None, middle),
            (generator.randrange(middle), middle + generator.randrange(middle * 2)), (middle, None)))
        min_age = generator.choice((0, 0, 10, 400))
        thread = generator.choice(("", "", "worker-"))
        match = generator.choice(("", "", "dog")) if kind != "raw" else ""
        arguments = ["--min-age", f"{min_age}ms"] + ["--thread", f"{thread}*"] * bool(thread)
        arguments += ["--match", f"^{match}$"] * bool(match)
        for option, boundary in (("--since", since), ("--until", until)):
            arguments += [option, f"{boundary}ms" if isinstance(boundary, int) else boundary] * bool(boundary)

        expected = recording.expected(since, until, min_age,
                                      lambda block: block.thread.startswith(thread) and match in ("", *block.stack))
        report = report_json(recording.save(kind=kind), *arguments)
        if kind == "raw":
            expected = {tuple(hex(raw_address(name)) for name in stack): value for stack, value in expected.items()}
        found = {tuple(frame["function"] or frame["offset"] for frame in entry["frames"]): figures(entry)
                 for entry in report["stacks"] if any(figures(entry).values())}
        if kind == "summary" and (thread or match):
            # A summary keeps the peak of the whole heap, not that of each part.
            for values in (*expected.values(), *found.values(), report["totals"]):
                values["peak_bytes"] = 0
        assert found == expected, f"seed {seed}: {arguments}"
        assert figures(report["totals"]) == {key: sum(values[key] for values in expected.values()) for key in FIGURES}


def test_a_free_in_heaptracks_trace_ends_the_newest_block_of_its_kind():
    recording = Recording()
    old = [recording.allocate("cache main", 100) for _ in range(3)]
    recording.tick(1000)
    recording.allocate("cache main", 100)
    recording.allocate("leak main", 7)
    recording.free(old[0])
    recording.free(old[1])
    recording.tick(1000)
    trace = recording.save(kind="heaptrack")
    totals = report_json(trace, "--since", "500ms")["totals"]
    assert (totals["leaked_bytes"], totals["growth_bytes"]) == (7, -93)
    assert report_json(trace, "--min-age", "1500ms")["totals"]["leaked_bytes"] == 200
    assert "may count too much" in str(report_json(trace, "--min-age", "1500ms")["warnings"])


def test_json_trims_operator_new_and_merges_equal_stacks():
    recording = Recording()
    recording.allocate(("operator new(unsigned long)", "make", "main"), 8)
    recording.allocate("make main", 16)
    (entry,) = report_json(recording.save(kind="heaptrack"))["stacks"]
    assert (functions(entry), entry["leaked_bytes"]) == (("make", "main"), 24)
    assert entry["frames"][0] == {"function": "make", "file": "/src/service.c", "line": 10, "module": "/bin/service"}


def test_text_starts_each_stack_at_the_users_own_code():
    recording = Recording()
    wrapper = "void std::vector<int, std::allocator<int> >::_M_realloc_insert<int const&>(int*, int const&)"
    own = "Store<std::pair<int, long> >::add(int) const"
    recording.allocate((wrapper, own, "main"), 2048)
    recording.allocate("ztrymalloc_usable zmalloc dictAdd main", 1024)
    trace = recording.save()
    lines = heapattach("report", trace).stdout.splitlines()
    first = lines.index("  1. 2.00 KiB leaked in 1 block")
    assert lines[first + 1].split() == "Store<>::add /src/service.c:10 via std::vector<>::_M_realloc_insert<>".split()
    assert lines[first + 4].split() == ["dictAdd", "/src/service.c:10", "via", "zmalloc"]
    assert wrapper in heapattach("report", "--no-fold", trace).stdout
    assert functions(report_json(trace)["stacks"][0]) == (wrapper, own, "main")


def test_the_mark_of_a_cut_stack_is_shown_but_is_not_the_users_code():
    recording = Recording()
    recording.allocate(("zmalloc", "[stack cut]"), 8)
    lines = heapattach("report", recording.save()).stdout.splitlines()
    assert "zmalloc" in lines[-2] and "[stack cut]" in lines[-1]


@pytest.mark.parametrize("metric, first", [("leaked", "start"), ("peak", "start"), ("allocations", "parse"),
                                           ("bytes", "parse"), ("temporary", "parse"), ("growth", "start")])
def test_each_metric_ranks_the_stacks(metric, first):
    trace = small_recording().save()
    assert [functions(entry)[0] for entry in report_json(trace, "--by", metric, "--top", "1")["stacks"]] == [first]
    assert heapattach("report", "--by", metric, trace).stdout.split("  1. ")[1].splitlines()[1].split()[0] == first


@pytest.mark.parametrize("key, groups", [("function", {"start": 1000, "keep": 300, "parse": 0}),
                                         ("module", {"/bin/service": 1300}), ("thread", {"main": 1000, "worker": 300})])
def test_groups_add_up_their_stacks(key, groups):
    trace = small_recording().save()
    assert {group["name"]: group["leaked_bytes"] for group in report_json(trace, "--group-by", key)["groups"]} == groups
    assert next(iter(groups)) in heapattach("report", "--group-by", key, trace).stdout.split("  1. ")[1]


@pytest.mark.parametrize("order, names", [("top-down", "main start serve keep"),
                                          ("bottom-up", "start main keep serve main")])
def test_trees_run_both_ways(order, names):
    tree = heapattach("report", "--tree", order, small_recording().save()).stdout.split("not freed\n")[1]
    assert [line.split()[-2] for line in tree.splitlines()] == names.split()


def test_sizes_and_timeline_cover_every_allocation():
    trace = small_recording().save()
    report = report_json(trace)
    assert {size["max_bytes"]: size["allocations"] for size in report["sizes"]} == {128: 3, 512: 3, 1024: 1}
    assert [moment["live_bytes"] for moment in report["timeline"]] == [1000, 1100, 1200, 1300, 1300]
    text = heapattach("report", "--histogram", "--timeline", trace).stdout
    assert "Allocations by size" in text and "^ warm" in text


def test_report_says_how_much_of_the_resident_size_the_heap_explains():
    recording = Recording()
    recording.line("R 100")
    recording.allocate("leak main", 1 << 20)
    recording.tick()
    recording.line("R 500")
    known = {key: value for key, value in report_json(recording.save())["rss"].items() if value is not None}
    assert known == {"start_bytes": 1 << 20, "end_bytes": 5 << 20, "explained": 0.25}
    assert "explains 25%" in heapattach("report", "trace").stdout


def test_suppressions_say_what_each_hid():
    trace = small_recording(header=["S leak:^sta*t$"]).save()
    Path("known").write_text("# known leaks\nleak:serve\nleak:nothing[here\n")
    report = report_json(trace, "--suppressions", "known")
    assert [report["totals"][key] for key in ("leaked_bytes", "growth_bytes", "allocations")] == [0, 0, 7]
    assert [(entry["pattern"], entry["matched"], entry["leaked_bytes"]) for entry in report["suppressions"]] == [
        ("serve", True, 300), ("nothing[here", False, 0), ("^sta*t$", True, 1000)]
    assert "leak:nothing[here matched nothing" in heapattach("report", "--suppressions", "known", trace).stdout
    assert report_json(trace, "--no-trace-suppressions")["totals"]["leaked_bytes"] == 1300


def test_traces_merge_into_one_report():
    first, second = small_recording().save("first"), small_recording().save("second", "summary", "died")
    report = report_json(first, second)
    assert len(report["stacks"]) == 3 and report["end_reason"] == "died"
    assert figures(report["totals"]) == {key: 2 * value for key, value in figures(report_json(first)["totals"]).items()}


def test_a_missing_or_ambiguous_mark_is_named():
    recording = small_recording()
    recording.mark("2")
    trace = recording.save()
    assert "no mark 'hot'; the trace has 'warm', '2'" in heapattach("report", "--since", "hot", trace, status=3).stderr
    assert "write mark:2" in heapattach("report", "--until", "2", trace, status=3).stderr
    assert report_json(trace, "--until", "mark:2")["totals"]["allocations"] == 7
    heapattach("report", "--since", "2s", "--until", "1s", trace, status=2)


def test_sampled_figures_come_with_their_error():
    recording = Recording(header=["#S 1000"])
    for _ in range(100):
        recording.allocate("leak main", 16, weight=256)
    totals = report_json(recording.save())["totals"]
    assert (totals["leaked_bytes"], totals["allocations"]) == (409600, 25600)
    assert totals["error"]["leaked_bytes"] == pytest.approx(4096 * (1.92 + 2.2 * 100 ** 0.5), rel=0.01)
    assert "~400 KiB ± 95.8" in heapattach("report", "trace").stdout


def test_missed_frees_make_a_leak_unsure():
    recording = small_recording()
    recording.free(recording.allocate("keep serve main", 100), missed=True)
    report = report_json(recording.save())
    assert report["missed_frees"] == 1
    assert [name for name, entry in by_function(report).items() if entry["unsure"]] == ["keep"]
    assert "unsure" in heapattach("report", "--match", "keep", "trace").stdout.split("  1. ")[1]


def test_diff_matches_stacks_across_builds():
    rebuilt = small_recording(line_shift=7)
    rebuilt.allocate("keep.isra.0 serve main", 50)
    rebuilt.allocate("fresh main", 20)
    traces = small_recording().save("before"), rebuilt.save("after")
    diff = json.loads(heapattach("diff", "--json", *traces).stdout)
    assert diff["totals"]["leaked_bytes"] == 70
    assert [(functions(entry)[0], *(part["leaked_bytes"] for part in (entry["before"], entry, entry["after"])))
            for entry in diff["stacks"]] == [("keep", 300, 50, 350), ("fresh", 0, 20, 20)]
    assert "-20 B leaked, from 20 B to 0 B (gone)" in heapattach("diff", *traces[::-1]).stdout
    assert "No entry changed" in heapattach("diff", "before", "before").stdout


def test_a_terminal_gets_colour_and_a_slow_read_its_progress():
    text = small_recording().text().encode()
    terminal, child = pty.openpty()
    with subprocess.Popen([COMMAND, "report", "-"], stdin=subprocess.PIPE, stdout=child, stderr=child, bufsize=0,
                          env={"TERM": "xterm"}) as report:
        os.close(child)
        shown = b""
        while b"reading" not in shown:
            report.stdin.write(b"\n")
            shown += read_terminal(terminal, 0.05)
            assert report.poll() is None
        report.stdin.write(text)
        report.stdin.close()
        while more := read_terminal(terminal, TIMEOUT):
            shown += more
    os.close(terminal)
    assert report.returncode == 0 and b"\033[1m" in shown


def read_terminal(descriptor, timeout):
    """Gives nothing after the timeout, or once the program has gone and all its output is read."""
    try:
        return os.read(descriptor, 65536) if select.select([descriptor], [], [], timeout)[0] else b""
    except OSError:
        return b""


def peak_memory_kb(pieces, *arguments):
    """Reads a trace through a pipe. The peak is taken before the pipe closes, when all but its last bytes are read."""
    with subprocess.Popen([COMMAND, "report", "--json", *arguments, "-"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as report:
        report.stdin.writelines(pieces)
        report.stdin.flush()
        peak = int(Path(f"/proc/{report.pid}/status").read_text().split("VmHWM:")[1].split()[0])
        return peak, json.loads(report.communicate()[0])["totals"]


def test_memory_does_not_grow_with_a_hundred_million_events(monkeypatch):
    # A sanitized build would otherwise hold on to what it has freed.
    monkeypatch.setenv("ASAN_OPTIONS", "quarantine_size_mb=0:thread_local_quarantine_size_kb=0")

    def pieces(ticks):
        yield small_recording().text(end=None).encode()
        for tick in range(ticks):
            yield b"c %x\n+ 1\n" % (100 + tick * 10)
            yield b"+ 2\n- 2\n" * 10_000

    few, _ = peak_memory_kb(pieces(50), "--since", "warm", "--min-age", "1s")
    many, totals = peak_memory_kb(pieces(5000), "--since", "warm", "--min-age", "1s")
    assert totals["allocations"] == 6 + 5000 * 10_001
    # How much of the reader's buffers is touched depends on timing. A bit for each event would be 12 MB.
    assert many < few + 4096


def test_memory_follows_stacks_not_sizes():
    recording = Recording()
    for stack in range(256):
        for size in range(256):
            recording.free(recording.allocate(f"f{stack} main", size + 1))
    peak, totals = peak_memory_kb([recording.text().encode()])
    assert totals["allocations"] == 65536
    assert peak < peak_memory_kb([small_recording().text().encode() + b"\n" * 100_000])[0] + 8192


def test_heaptracks_own_recordings_agree_in_both_forms():
    run("heaptrack", "--raw", "-o", "sorted", "sort", __file__)
    (raw,) = Path().glob("sorted.raw.*")
    (interpreter,) = Path("/usr/lib/heaptrack").glob("**/heaptrack_interpret")
    Path("named").write_text(run(interpreter, input=run("zstd", "-dc", raw).stdout).stdout)
    totals = [figures(report_json(trace)["totals"]) | {"temporary": 0} for trace in (raw, "named")]
    assert totals[0] == totals[1]
    assert f"calls to allocation functions: {totals[0]['allocations']} " in run("heaptrack_print", "named").stdout
    assert any("setlocale" in functions(entry) for entry in report_json(raw)["stacks"])
