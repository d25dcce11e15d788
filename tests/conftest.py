"""Fixtures for all end-to-end tests."""

import contextlib
import os
import re

import pytest

from harness import Target

# With HEAPATTACH_FORBID_SKIPS set, as in CI, a test that skips for any other reason fails.
ALLOWED_SKIPS = [
    # heaptrack's own traces are not ours to ship, and lie beside only some checkouts.
    r"/shared/traces/\S+ is absent$",
    # CI also makes a build without sanitizers, which runs the test.
    r"the sanitizers cannot be linked statically$",
]


def fail_if_skipped(report):
    if not report.skipped or not os.environ.get("HEAPATTACH_FORBID_SKIPS"):
        return
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "an expected failure"
    if not any(re.search(pattern, reason) for pattern in ALLOWED_SKIPS):
        report.outcome = "failed"
        report.longrepr = f"this may not skip; see ALLOWED_SKIPS in tests/conftest.py: {reason}"
        vars(report).pop("wasxfail", None)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    fail_if_skipped((yield).get_result())


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_make_collect_report():
    fail_if_skipped((yield).get_result())


def pytest_runtest_logreport(report):
    """A soak runs for long, and may be ended before pytest's own summary."""
    if report.failed and "SOAK_CYCLES" in os.environ:
        print(f"\n{report.nodeid} failed:\n{report.longreprtext}", flush=True)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test works in a folder of its own, and none reaches for the network."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)


@pytest.fixture
def spawn():
    """spawn(program, *arguments, **popen_options) starts a Target that is killed when the test ends."""
    with contextlib.ExitStack() as targets:
        yield lambda *command, **options: targets.enter_context(Target(*command, **options))
