"""Traces that each format version wrote. They are never changed, and every release must read them whole."""

import re
from pathlib import Path

import pytest

from harness import ROOT, report_json

STORED = ROOT / "tests" / "stored"
KEYS = "allocations", "allocated_bytes", "peak_bytes", "leaked_allocations", "leaked_bytes"
TOTALS = {
    "1/profile.trace": (392, 164256, 131712, 269, 114144),
    "1/summary.trace": (392, 164256, 131712, 269, 114144),
    "1/raw.trace": (392, 164256, 131712, 269, 114144),
    "1/sampled.trace": (241, 167547, 147891, 117, 113946),
}
# These also have readings of the memory, marks and mappings.
ACCOUNTED = {
    "1/accounted-frames.zst": (60121, 3460576, 1060576, 121, 1060576),
    "1/accounted-profile.trace": (151, 1061776, 1060576, 121, 1060576),
    "1/accounted-raw.trace": (151, 1061776, 1060576, 121, 1060576),
    "1/accounted-sampled-summary.trace": (125, 1060894, 1060894, 125, 1060894),
    "1/accounted-sampled.trace": (124, 1060894, 1060894, 124, 1060894),
    "1/accounted-summary.trace": (151, 1061776, 1060576, 121, 1060576),
}


@pytest.mark.parametrize("name", TOTALS)
def test_a_stored_trace_still_gives_its_totals(name):
    report = report_json(STORED / name)
    assert report["complete"] and report["end_reason"] == "exited"
    assert tuple(report["totals"][key] for key in KEYS) == TOTALS[name]


@pytest.mark.parametrize("name", ACCOUNTED)
def test_a_stored_trace_with_memory_readings_still_gives_its_account(name):
    report = report_json(STORED / name)
    assert report["complete"] and report["end_reason"] == "detached"
    assert tuple(report["totals"][key] for key in KEYS) == ACCOUNTED[name]
    assert report["rss"]["anonymous_growth_bytes"] > 0 and report["rss"]["unexplained_bytes"] == 0
    assert [mark["label"] for mark in report["traces"][0]["marks"]] == ["warm", "busy"]
    assert report_json(STORED / name, "--mmap")["totals"]["allocations"] == 4


def test_a_stored_sampled_summary_is_read_with_its_variances():
    trace = STORED / "1/accounted-sampled-summary.trace"
    Path("without").write_text(re.sub(r"^(#d( \w+){9}).*", r"\1", trace.read_text(), flags=re.MULTILINE))
    margins = [report_json(path)["totals"]["error"]["leaked_bytes"] for path in (trace, "without")]
    assert 0 < margins[0] < margins[1]
