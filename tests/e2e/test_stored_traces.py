"""Traces that each format version wrote. They are never changed, and every release must read them whole."""

import pytest

from harness import ROOT, report_json

KEYS = "allocations", "allocated_bytes", "peak_bytes", "leaked_allocations", "leaked_bytes"
TOTALS = {
    "1/profile.trace": (392, 164256, 131712, 269, 114144),
    "1/summary.trace": (392, 164256, 131712, 269, 114144),
    "1/raw.trace": (392, 164256, 131712, 269, 114144),
    "1/sampled.trace": (241, 167547, 147891, 117, 113946),
}


@pytest.mark.parametrize("name", TOTALS)
def test_a_stored_trace_still_gives_its_totals(name):
    report = report_json(ROOT / "tests" / "stored" / name)
    assert report["complete"] and report["end_reason"] == "exited"
    assert tuple(report["totals"][key] for key in KEYS) == TOTALS[name]
