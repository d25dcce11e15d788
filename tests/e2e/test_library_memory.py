"""The library's own memory is kept apart from the program's, and takes little of its address space."""

from pathlib import Path

import pytest

from hooking import TRACE, recording, start, target, work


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
