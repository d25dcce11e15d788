"""Compressed files have checksums, so damage changes no figure unseen."""

import json
import random
from pathlib import Path

import pytest

from harness import heapattach, report_json, run
from recording import record, start_service


def test_no_flipped_bit_changes_a_figure_unseen(spawn):
    trace = record(start_service(spawn), "leak 50", "random 1000", options=["-o", "t.zst"])
    whole, totals = trace.read_bytes(), report_json(trace)["totals"]
    for bit in random.Random(1).sample(range(8 * len(whole)), 400):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        Path("damaged").write_bytes(damaged)
        result = heapattach("report", "--json", "damaged", status=None)
        report = json.loads(result.stdout) if result.returncode == 0 else {"complete": False}
        assert not report["complete"] or report["totals"] == totals


@pytest.mark.parametrize("name", ["t.zst", "export.zst"])
def test_other_readers_check_and_read_our_frames(spawn, name):
    record(start_service(spawn), "leak 50", "random 300000", options=["-o", "t.zst"])
    heapattach("export", "--format", "heaptrack", "-o", "export.zst", "t.zst")
    assert "Check: XXH64" in run("zstd", "-lv", name).stdout
    run("zstd", "-t", name)
    assert "calls to allocation functions: 300050 " in run("heaptrack_print", name).stdout
