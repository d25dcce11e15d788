"""An allocator inside the executable that cannot be hooked spoils the verdict if it is in use, and only then."""

import os

import pytest

from harness import compile_target, heapattach, report_json

PYTHON = ("-DPYTHON", "-Wl,--export-dynamic-symbol=*Py_*")
UNHOOKED = pytest.mark.parametrize("flags", [("-s",), PYTHON, (*PYTHON, "-s")],
                                   ids=["stripped", "python", "stripped-python"])


def unseen_allocator(spawn, flags, first_line, **settings):
    process = spawn(compile_target("symbols/bundled_allocator.c", *flags), env={**os.environ, **settings})
    process.expect("ready")
    assert process.ask(first_line) == "done"
    heapattach("-o", "trace", process.pid)
    assert process.ask("malloc") == "done"
    heapattach("--detach", process.pid, status=(0, 4))
    warning = report_json("trace")["traces"][0]["unseen_allocator"]
    heapattach("check", "--max-leaked", "1G", "trace", status=4 if warning else 0)
    return warning


@UNHOOKED
def test_an_idle_allocator_leaves_the_verdict(spawn, flags):
    assert unseen_allocator(spawn, flags, "malloc") is None
    assert ("has not used it so far" in heapattach("report", "trace").stdout) == ("-DPYTHON" not in flags)


@UNHOOKED
def test_an_allocator_that_has_a_heap_is_reported(spawn, flags):
    assert "mimalloc" in unseen_allocator(spawn, flags, "bundled")


def test_one_that_has_symbols_is_hooked(spawn):
    assert unseen_allocator(spawn, (), "bundled") is None


@pytest.mark.parametrize("flags, settings", [((), {"PYTHONMALLOC": "mimalloc"}), (("-DFREE_THREADED",), {})])
def test_a_python_that_is_about_to_use_mimalloc_is_reported(spawn, flags, settings):
    assert "mimalloc" in unseen_allocator(spawn, PYTHON + flags, "malloc", **settings)
