"""A recorder that holds its target up again and again loses it. One that makes steady progress does not."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

from harness import COMMAND, heapattach, report_json, wait_until
from hooking import TRACE, library, record, start, sum_at, target, work


def record_in_foreground(spawn, process, *options):
    recorder = spawn(COMMAND, "--foreground", *options, process.pid, stderr=subprocess.STDOUT)
    while "recording" not in recorder.read_line():
        pass
    return recorder


def is_stopped(pid):
    return all(") T " in path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/stat"))


@contextlib.contextmanager
def stopped(recorder):
    os.kill(recorder.pid, signal.SIGSTOP)
    try:
        wait_until(lambda: is_stopped(recorder.pid))
        yield
    finally:
        os.kill(recorder.pid, signal.SIGCONT)


def test_repeated_stalls_end_the_recording(spawn):
    process = start(spawn, target("threads.c"), "churn", 1, 2_000_000_000)
    recorder = record_in_foreground(spawn, process, "-o", TRACE)
    process.send()
    for _ in range(40):
        if recorder.process.poll() is not None:
            break
        os.kill(recorder.pid, signal.SIGSTOP)
        time.sleep(0.45)
        os.kill(recorder.pid, signal.SIGCONT)
        time.sleep(0.05)
    assert recorder.process.poll() == 4
    assert "so the target went on without it" in recorder.process.stdout.read().decode()
    assert not report_json(TRACE)["complete"]


def test_many_threads_that_only_allocate_are_recorded_completely(spawn):
    process = start(spawn, target("threads.c"), "churn", 32, 300_000)
    assert sum_at(record(process), "churn", "allocations") == (32 * 300_000,)


def test_a_stopped_recorder_does_not_hold_up_every_plugin(spawn):
    process = start(spawn, target("host.c"), "reopen", library("plugin.c"))
    recorder = record_in_foreground(spawn, process, "-o", TRACE)
    with stopped(recorder):
        started = time.monotonic()
        for _ in range(100):
            work(process)
        assert time.monotonic() - started < 10


def test_a_recorder_that_is_late_for_many_plugins_keeps_its_recording(spawn):
    process = start(spawn, target("host.c"), "reopen", library("plugin.c"))
    recorder = record_in_foreground(spawn, process, "-o", TRACE)
    for _ in range(15):
        with stopped(recorder):
            work(process)
        heapattach("--mark", "caught up", process.pid)
    heapattach("--detach", process.pid)
    assert report_json(TRACE)["complete"]


def test_a_stopped_recorder_does_not_hold_up_every_child(spawn):
    process = start(spawn, target("life.c"), "fork")
    recorder = record_in_foreground(spawn, process, "--children", "-o", "trace.%p")
    with stopped(recorder):
        started = time.monotonic()
        for _ in range(10):
            work(process)
        assert time.monotonic() - started < 10
