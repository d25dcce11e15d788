"""Exports, held to the tools that they are for."""

import csv
import os
import re
import resource
import signal
from pathlib import Path

import pytest

from harness import compile_target, heapattach, report_json, run
from tracegen import Recording, figures, raw_address, small_recording

FLAMEGRAPH = "/usr/share/perl5/Devel/NYTProf/flamegraph.pl"
KINDS = ["profile", "summary", "raw", "heaptrack"]


def export(form, *arguments, output="out", **options):
    return heapattach("export", "--format", form, "-o", output, *arguments, **options)


def pprof_total(*arguments):
    table = run("go", "tool", "pprof", "-top", "-unit", "B", *arguments, "out").stdout
    return int(re.search(r"of (\d+)B? total", table)[1])


@pytest.mark.parametrize("kind", KINDS)
def test_pprof_reads_the_same_totals(kind):
    export("pprof", small_recording().save(kind=kind))
    types = ("alloc_objects", "alloc_space", "inuse_objects", "inuse_space")
    assert [pprof_total(f"-sample_index={name}") for name in types] == [7, 2800, 4, 1300]


def test_pprof_has_lines_and_takes_filters_and_several_traces():
    trace = small_recording().save()
    export("pprof", "--since", "warm", trace, trace)
    assert pprof_total() == 600
    assert re.search(r"600B +keep /src/service.c:10\n +serve .*\n +main",
                     run("go", "tool", "pprof", "-traces", "-lines", "out").stdout)
    export("pprof", "--by", "peak", trace)
    assert pprof_total() == 1800


def test_flamegraph_reads_the_same_totals():
    trace = small_recording().save()
    assert export("folded", trace, output="-").stdout == "main;start 1000\nmain;serve;keep 300\n"
    export("folded", "--by", "bytes", trace)
    drawn = run("perl", FLAMEGRAPH, "out")
    assert "all (2,800 samples, 100%)" in drawn.stdout and not drawn.stderr


@pytest.mark.parametrize("kind", KINDS)
def test_ms_print_reads_the_same_totals(kind):
    export("massif", small_recording().save(kind=kind))
    printed = run("ms_print", "out")
    assert "(peak)" in printed.stdout and not printed.stderr
    assert re.findall(r"100.00% \(([\d,]+)B\) \(heap allocation", printed.stdout) == ["1,800", "1,300"]


@pytest.mark.parametrize("kind, output", zip(KINDS, ["out", "out.gz", "out.zst", "out"]))
def test_heaptrack_print_reads_the_same_totals(kind, output):
    trace = small_recording().save(kind=kind)
    export("heaptrack", trace, output=output)
    printed = run("heaptrack_print", output)
    assert not printed.stderr
    for line in ("calls to allocation functions: 7 ", "peak heap memory consumption: 1.80K", "memory leaked: 1.30K"):
        assert line in printed.stdout
    again, original = report_json(output), report_json(trace)
    assert again["complete"] and again["totals"]["leaked_allocations"] == original["totals"]["leaked_allocations"]
    assert kind == "summary" or figures(again["totals"]) == figures(original["totals"])


def test_heaptrack_export_takes_filters_and_gains_no_verdict():
    first, second = small_recording().save("first"), small_recording().save("second", end=None)
    assert "incomplete" in export("heaptrack", "--since", "warm", first, second).stderr
    assert report_json("out")["totals"]["leaked_bytes"] == 600
    heapattach("check", "--max-leaked", "1G", "out", status=4)


RAW = """v 10400 3
#H 1 raw
#P 4d2 0 service
#C 3e8
I 1000 100
x 8 /missing
m 1 x 400000 0 2000
#T a main
#T b =worker, "2"
t 401000 0
t 401100 1
+ 10 2 10000 5 0 a 3
+ 0 1 10010 1 2
+ 1800 1 11000 1 a
- 10000 2 1 b 1
- 990 1 1
#m 4000 2 700000 3 22 1 12
c a
#u 1000 701000 1 14
#m 2000 1 800000 1 1 1 12
#u 2000 800000 1 14
#m 3000 1 900000 0 0 0 13
#E exited
"""


@pytest.fixture
def raw():
    Path("raw").write_text(RAW)
    return "raw"


def test_a_raw_trace_shows_threads_pages_and_mappings(raw):
    heap = report_json(raw)
    assert heap["totals"]["leaked_bytes"] == 0x1800
    assert heap["totals"]["other_thread_frees"] == heap["earlier_frees"] == 1
    assert heap["pages"] == {"count": 2, "bytes": 8192, "used_bytes": 0x1800, "by_quarters_full": [0, 1, 0, 1]}
    assert heap["stacks"][0]["frames"] == [
        {"function": None, "file": None, "line": None, "module": "/missing", "offset": "0x1000"}]
    assert "fill 75% of 2 pages" in heapattach("report", raw).stdout
    mappings = report_json(raw, "--mmap")
    assert [(entry["leaked_bytes"], entry["protection"], entry["flags"]) for entry in mappings["stacks"]] == [
        (0x3000, 1, 1), (0x3000, 3, 0x22)]
    assert "[rw- private anonymous]" in heapattach("report", "--mmap", raw).stdout


def test_events_are_a_row_each(raw):
    rows = list(csv.DictReader(export("events", raw, output="-").stdout.splitlines()))
    columns = ("time_ns", "tid", "cpu", "event", "call", "address", "size")
    assert [" ".join(row[name] for name in columns) for row in rows] == [
        "5 10 3 alloc malloc 0x10000 16", "6 10 3 alloc calloc 0x10010 0", "7 10 3 alloc new 0x11000 6144",
        "9 11 1 free free 0x10000 16", "10 11 1 free free 0x990 "]
    assert (rows[3]["thread"], rows[3]["function"]) == ("'=worker, \"2\"", "missing+0x1100")
    assert len(export("events", "--mmap", raw, output="-").stdout.splitlines()) == 1 + 5


def test_sysprofs_reader_gets_every_event_back(raw):
    flags = run("pkg-config", "--cflags", "--libs", "sysprof-capture-4").stdout.split()
    reader = compile_target("sysprof_reader.c", *flags)
    export("sysprof", raw)
    assert run(reader, "out").stdout.splitlines() == [
        "from 1000", "1005 3 1234 10 10000 16 401100 401000", "1006 3 1234 10 10010 1 401000",
        "1007 3 1234 10 11000 6144 401000", "1009 1 1234 11 10000 0", "1010 1 1234 11 990 0"]
    recording = Recording()
    for _ in range(30_000):
        recording.free(recording.allocate("work main", 8))
    export("sysprof", recording.save(kind="raw"))
    assert run(reader, "out").stdout.count(f" 8 {raw_address('work'):x} {raw_address('main'):x}\n") == 30_000


@pytest.mark.parametrize("form", ["sysprof", "events"])
def test_formats_of_addresses_need_a_raw_trace(form):
    assert "--raw" in export(form, small_recording().save(), status=3).stderr
    assert os.listdir() == ["trace"]


def test_a_raw_trace_is_named_only_by_its_own_build():
    program = compile_target("gated_service.c")
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", program).stdout)[1]
    main = int(re.search(r"(\w+) T main", run("nm", program).stdout)[1], 16)
    for folder in ("root/opt", f"debug/.build-id/{build_id[:2]}"):
        Path(folder).mkdir(parents=True)
    for copy in ("root/opt/app", f"debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"):
        Path(copy).write_bytes(program.read_bytes())

    def function(recorded_id, *arguments):
        Path("raw").write_text(f"v 10400 3\n#H 1 raw\nm 8 /opt/app 500000 0 100000\n#B {recorded_id}\n"
                               f"t {0x500000 + main:x} 0\n+ 8 1 10 0 0 1 0\n#E exited\n")
        return report_json("raw", *arguments)["stacks"][0]["frames"][0]["function"]

    assert function(build_id) is None
    assert function(build_id, "--sysroot", "root") == function(build_id, "--debug-dir", "debug") == "main"
    assert function(build_id[::-1], "--sysroot", "root") is None


def test_no_output_replaces_a_trace():
    trace, other = small_recording().save(), small_recording().save("other")
    os.symlink(trace, "link")
    for output in (trace, "link"):
        assert "also an input" in export("folded", "--force", trace, output=output, status=3).stderr
    heapattach("check", "--max-peak", "1G", "--junit", trace, trace, status=3)
    assert "--force" in export("folded", trace, output=other, status=3).stderr
    assert Path(trace).read_text() == Path(other).read_text() == small_recording().text()
    for _ in range(2):
        export("heaptrack", trace)


def test_an_export_to_a_descriptor_joins_what_is_there():
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        export("folded", "--match", "start", small_recording().save(), output="/dev/stdout", stdout=log)
    assert Path("log").read_text() == "earlier\nmain;start 1000\n"


def test_a_failed_export_leaves_the_older_file():
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))

    Path("out").write_text("older")
    Path("bad").write_text("v 10400 3\n+ 0\n")
    export("heaptrack", "bad", status=3)
    assert "File too large" in export("massif", small_recording().save(), status=3, preexec_fn=limit_file_size).stderr
    assert Path("out").read_text() == "older" and sorted(os.listdir()) == ["bad", "out", "trace"]
