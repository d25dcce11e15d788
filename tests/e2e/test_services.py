"""Real services keep answering while they are recorded. `./dev soak` takes them through many more cycles."""

import os
import signal

import pytest

from harness import heapattach, report_json, run, wait_until
from recording import has_ended, is_recorded, paths, pid_of
from services import (QUERY, SERVICES, SOUND_SERVICES, children_of, nginx_master, passes_the_gate, postgres_master,
                      site, survives_cycles, under_load)


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_under_load_is_recorded_again_and_again(name):
    survives_cycles(name, 2)


@pytest.mark.parametrize("name", SOUND_SERVICES)
def test_a_sound_service_passes_the_gate(name):
    passes_the_gate(name)


def test_nginx_reloaded_while_recorded_gives_a_complete_trace_for_each_process():
    with site() as place:
        master, request = nginx_master(place, 2)
        with under_load(request) as await_request:
            old = children_of(master)
            assert len(paths(heapattach("--children", master))) == 3
            await_request()
            os.kill(master, signal.SIGHUP)
            wait_until(lambda: all(map(has_ended, old)))
            new = [worker for worker in children_of(master) if worker not in old]
            wait_until(lambda: all(map(is_recorded, new)))
            await_request()
            result = heapattach("--detach", master)
            await_request()
    assert "warning" not in result.stderr
    reports = {pid_of(trace): report_json(trace) for trace in paths(result)}
    assert len(paths(result)) == 5 and all(report["complete"] for report in reports.values())
    assert {pid: report["end_reason"] for pid, report in reports.items()} == {
        **dict.fromkeys(old, "exited"), **dict.fromkeys([master, *new], "detached")}
    merged = report_json(*paths(result))
    assert merged["complete"]
    for key in "allocations", "leaked_bytes":
        assert merged["totals"][key] == sum(report["totals"][key] for report in reports.values()) > 0


def test_postgresql_is_recorded_with_the_backends_that_come_and_go():
    with site() as place:
        master, client = postgres_master(place)
        # The server forks most of its helpers from a signal handler.
        started = heapattach("--children", master)
        answers = [run(*client, "-c", "select pg_backend_pid()", "-c", QUERY).stdout.split() for _ in range(5)]
        traces = {pid_of(trace): trace for trace in paths(heapattach("--detach", master))}
        assert run(*client, "-c", QUERY).stdout == "2000\n"
    assert len(paths(started)) > 3 and "cannot" not in started.stderr
    for backend, count in answers:
        report = report_json(traces[int(backend)])
        assert count == "2000" and report["complete"]
        assert any(frame["function"] == "PostgresMain" for stack in report["stacks"] for frame in stack["frames"])
