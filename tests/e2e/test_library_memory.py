"""The library's own memory is kept apart from the program's, and takes little of its address space."""

import subprocess
from pathlib import Path

import pytest

from borrowing import status_field
from harness import COMMAND, LIBRARY, heapattach, report_json
from hooking import TRACE, mappings, recording, start, target, work


def anonymous_sizes():
    return [int(line.split()[1], 16) for line in Path(TRACE).read_text().splitlines() if line.startswith("#R ")]


@pytest.mark.parametrize("options", [[], ["--sample", "64"], ["--depth", "4096"]])
def test_the_librarys_memory_is_not_the_programs_growth(spawn, options):
    process = start(spawn, target("steady.c"), 2000)
    with recording(process, "--raw", *options):
        work(process)
    sizes = anonymous_sizes()
    assert abs(sizes[-1] - sizes[0]) < 100 << 10


def test_memory_is_measured_once_more_in_exit(spawn):
    process = start(spawn, target("life.c"), "grow_and_exit")
    with recording(process, "--raw"):
        process.send()
        process.wait()
    sizes = anonymous_sizes()
    assert sizes[-1] - sizes[0] >= 8 << 20


def test_the_program_keeps_nearly_all_of_its_address_space(spawn):
    process = start(spawn, target("hungry.c"), "as", 200)
    with recording(process):
        assert process.ask("take 180") == "done"
    assert report_json(TRACE)["complete"]


@pytest.mark.parametrize("limit, room", [("as", 40), ("data", 12)])
def test_attaching_is_refused_near_a_limit(spawn, limit, room):
    process = start(spawn, target("hungry.c"), limit, room)
    assert "limit" in heapattach("-o", TRACE, process.pid, status=3).stderr
    assert process.ask(f"take {room - 4}") == "done"


@pytest.mark.parametrize("limit, first, rest", [("as", 165, 14), ("data", 180, 6)])
def test_the_recording_ends_before_it_takes_the_last_of_the_room(spawn, limit, first, rest):
    process = start(spawn, target("hungry.c"), limit, 200)
    with recording(process, "--raw", status=4):
        for order in (f"take {first}", "threads 1000", f"take {rest}"):
            assert process.ask(order) == "done"
    assert "near its limit" in Path(TRACE).read_text().splitlines()[-1]


def test_the_recorder_maps_only_what_is_in_use(spawn):
    process = start(spawn, target("life.c"), "descriptors")
    recorder = spawn(COMMAND, "--foreground", "-o", TRACE, process.pid, stderr=subprocess.STDOUT)
    assert "recording" in recorder.read_line()
    work(process)
    shared = [m.end - m.start for m in mappings(recorder.pid) if m.path.startswith("/memfd:heapattach")]
    assert 0 < sum(shared) < 4 << 20


def test_the_library_alone_leaves_out_its_writers_memory_too(spawn):
    plain = start(spawn, target("steady.c"), 1000)
    alone = start(spawn, target("steady.c"), 1000, preload=LIBRARY, env={"HEAPATTACH_OUTPUT": TRACE})
    work(plain)
    work(alone)
    assert alone.finish() == 0
    assert abs(anonymous_sizes()[-1] - (int(status_field(plain.pid, "RssAnon")) << 10)) < 400 << 10
