"""Snapshots and the closing summary carry the caveats of a report, and no output can slow the target."""

import gzip
import os
import signal
from pathlib import Path

import pytest

from borrowing import ready
from harness import heapattach, report_json, wait_until
from recording import attach, figure, has_channel, order, program, recorder_of, start_service


@pytest.fixture
def service(spawn):
    return start_service(spawn)


def next_snapshot():
    """The bytes of one that is taken after this call."""
    path = Path(f"t.{len(list(Path().glob('t.*.pb.gz'))) + 2:06}.pb.gz")
    wait_until(path.exists)
    return gzip.decompress(path.read_bytes())


def test_the_closing_summary_lists_the_live_stacks_and_claims_no_trend(service):
    attach(service.pid)
    order(service, "leak 3", "spike 1", "churn 5")
    lines = heapattach("--detach", service.pid).stderr.splitlines()
    start = lines.index("Leaked 300 B in 3 blocks; peak 1.00 MiB; 9 allocations")
    assert lines[start + 1] == "  1. 300 B leaked in 3 blocks" and "leak_blocks" in lines[start + 2]
    assert not any(line.startswith("  2.") for line in lines)


def test_a_snapshot_says_that_events_were_lost(service):
    attach(service.pid, "--on-full", "drop", "--every", "20ms", "-o", "t")
    assert b"incomplete" not in next_snapshot()
    recorder = recorder_of(service.pid)
    order(service, "churn 1")
    os.kill(recorder, signal.SIGSTOP)
    order(service, "churn 500000")
    os.kill(recorder, signal.SIGCONT)
    assert b"events were lost" in next_snapshot()
    closing = heapattach("--detach", service.pid, status=4).stderr
    assert closing.count("events were lost") == 1 and "Leaked" in closing


def test_a_snapshot_repeats_the_warnings_of_the_trace(service):
    order(service, "leak 1")
    service.ask("worker")
    attach(service.pid, "--every", "20ms", "-o", "t")
    assert b"child processes are not recorded" in next_snapshot()
    assert heapattach("--detach", service.pid).stderr.count("child processes are not recorded") == 1


@pytest.mark.parametrize("options", [[], ["--summary"]], ids=str)
def test_snapshots_and_the_closing_summary_tell_of_unexplained_growth(spawn, options):
    process = ready(spawn(program("unseen.c")))
    attach(process.pid, "--every", "20ms", "-o", "t", *options)
    order(process, "heap")
    heapattach("--mark", "seen", process.pid)
    assert b"unexplained" not in next_snapshot()
    order(process, "map")
    heapattach("--mark", "unseen", process.pid)
    assert b"unexplained" in next_snapshot()
    closing = heapattach("--detach", process.pid).stderr
    [warning] = [line for line in heapattach("report", "t").stdout.splitlines() if line.startswith("WARNING")]
    assert "unexplained" in warning and warning in closing


def test_a_snapshot_that_cannot_be_written_holds_up_nothing(service):
    os.mkfifo("t.000001.pb.gz")
    attach(service.pid, "--every", "10ms", "-o", "t")
    for count in range(1, 6):
        order(service, "leak 1")
        heapattach("--mark", count, service.pid)
        assert figure(report_json("t"), "leak_blocks") == 100 * count
    assert gzip.decompress(Path("t.000001.pb.gz").read_bytes())
    heapattach("--detach", service.pid)


def test_a_blocked_output_ends_the_recording_and_loses_nothing_before_that(spawn, service):
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    attach(service.pid, "--raw", "--max-memory", "160M", "-o", "pipe")
    order(service, "leak 7")
    while has_channel(service.pid):
        order(service, "churn 100000")
    os.set_blocking(reader, True)
    with open("t", "wb") as trace:
        copy = spawn("cat", stdin=reader, stdout=trace)
        os.close(reader)
        assert "the output is too slow" in heapattach("--detach", service.pid, status=4).stderr
        assert copy.wait() == 0
    report = report_json("t")
    assert (report["end_reason"], report["lost_events"], figure(report, "leak_blocks")) == ("limit", 0, 700)
    assert "the output is too slow" in heapattach("report", "t").stdout
