"""Fixtures for all end-to-end tests."""

import contextlib

import pytest

from harness import Target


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
