"""--children: forks, new programs and daemons, when attaching and under `run`."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from borrowing import AS_NOBODY, IS_ROOT, public_folder, ready, status_field
from harness import COMMAND, heapattach, report_json, run, wait_until
from recording import (attach, has_channel, has_ended, is_recorded, leaked, order, paths, program, record,
                       recorder_of, start_service)


@pytest.fixture
def service(spawn):
    return start_service(spawn)


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path_factory.getbasetemp()))


def work(service, worker):
    os.kill(worker, signal.SIGUSR1)
    service.expect("done")


def await_trace(pid, name):
    wait_until(lambda: name in heapattach("--status", pid, status=None).stdout)


def test_present_and_future_children_get_one_trace_each(service):
    present = int(service.ask("worker"))
    assert [trace.name for trace in paths(heapattach("--children", "-o", "t.zst", service.pid))] == [
        "t.zst", f"t.{present}.zst"]
    future = int(service.ask("worker"))
    for worker in present, future, future:
        work(service, worker)
    order(service, "leak 1", "fork 1")
    assert heapattach("--status", service.pid).stdout.count("recording for") >= 3
    result = heapattach("--detach", service.pid)
    leaks = {trace.name: leaked(trace) for trace in paths(result)}
    assert [leaks.pop(name) for name in ("t.zst", f"t.{present}.zst", f"t.{future}.zst")] == [1, 5, 10]
    assert list(leaks.values()) == [7]
    assert "warning" not in result.stderr
    assert not any(has_channel(pid) for pid in (service.pid, present, future))


def test_one_child_can_be_detached_alone(service):
    worker = int(service.ask("worker"))
    own, workers = paths(heapattach("--children", service.pid))
    work(service, worker)
    assert paths(heapattach("--detach", worker)) == [workers]
    work(service, worker)
    order(service, "leak 2")
    heapattach("--detach", service.pid)
    assert (leaked(own), leaked(workers)) == (2, 5)


@pytest.mark.parametrize("children", ["worker", "fork 1", "spawn 1"])
def test_children_that_are_not_recorded_are_mentioned(service, children):
    trace = attach(service.pid)
    service.ask(children)
    assert "--children" in heapattach("--detach", service.pid).stderr
    assert "--children" in heapattach("report", trace).stdout
    assert leaked(trace) == 0


def test_a_childless_process_gets_no_such_note(service):
    assert "--children" not in heapattach("report", record(service, "leak 1")).stdout


def test_recording_goes_on_after_exec(service):
    first = attach(service.pid, "--children", "--force", "-o", "t.%p")
    order(service, "leak 1")
    assert service.ask("exec") == "ready"
    await_trace(service.pid, f"t.{service.pid}.2")
    heapattach("--mark", "live", service.pid)
    order(service, "leak 2")
    traces = paths(heapattach("--detach", service.pid))
    assert [leaked(trace) for trace in traces] == [1, 2]
    assert traces[0] == first and report_json(first)["end_reason"] == "exec"


def test_a_daemon_is_recorded_after_its_parents_have_gone(service):
    first = attach(service.pid, "--children")
    daemon = int(service.ask("daemon"))
    assert service.wait() == 0
    wait_until(lambda: heapattach("--status", service.pid, status=None).stdout == "")
    order(service, "leak 4")
    recorder = recorder_of(daemon)
    service.process.stdin.close()
    wait_until(lambda: has_ended(recorder))
    traces = paths(heapattach("--detach", service.pid))
    assert traces[0] == first
    assert [leaked(trace) for trace in traces] == [0, 4]


@pytest.mark.skipif(not IS_ROOT, reason="only root can make a pid namespace")
def test_forks_in_a_container_are_recorded(spawn):
    container = start_service(spawn, "unshare", "--pid", "--kill-child")
    assert len(paths(heapattach("--children", container.pid))) == 2
    order(container, "fork 3")
    assert leaked(*paths(heapattach("--detach", container.pid))) == 21


def test_a_child_that_cannot_be_recorded_is_reported(spawn):
    shell = ready(spawn("sh", "-c", '"$0"; exit', program("service.c", "-static")))
    child = int(shell.ask("pid"))
    started = heapattach("--children", shell.pid)
    assert f"cannot attach to {child}" in started.stderr and len(paths(started)) == 1
    assert "1 of the descendants" in heapattach("--detach", shell.pid).stderr


def test_very_many_short_children_take_bounded_memory(service, monkeypatch):
    monkeypatch.setenv("ASAN_OPTIONS", "quarantine_size_mb=0")
    attach(service.pid, "--children", "-o", "t")
    recorder = recorder_of(service.pid)
    order(service, "fork 100")
    before = int(status_field(recorder, "VmHWM"))
    order(service, "fork 400")
    assert int(status_field(recorder, "VmHWM")) < before + 100 * 1024
    result = heapattach("--detach", service.pid)
    assert len(paths(result)) == 501 and len(result.stderr.splitlines()) < 100
    assert leaked(*paths(result)) == 500 * 7


def run_service(spawn, *options):
    return start_service(spawn, COMMAND, "run", "--children", "-o", "t", *options, "--", stderr=subprocess.PIPE)


def test_run_records_forks_and_new_programs_from_their_start(spawn):
    command = run_service(spawn)
    order(command, "leak 1", "fork 2", "spawn 3")
    assert command.ask("exec") == "ready"
    order(command, "leak 2")
    assert command.finish() == 0
    assert sorted(leaked(trace) for trace in Path().iterdir()) == [0, 0, 0, 1, 2, 7, 7]
    assert b"warning" not in command.process.stderr.read()


def test_many_brief_programs_end_their_forks_as_exec_and_share_one_warning():
    heapattach("run", "--children", "-o", "t", "--", "bash", "-c", "for i in {1..20}; do /bin/true; done; exit")
    endings = [trace["end_reason"] for trace in report_json(*Path().iterdir())["traces"]]
    assert sorted(endings) == ["exec"] * 20 + ["exited"] * 21
    assert heapattach("report", *Path().iterdir()).stdout.count("called exec") == 1


@pytest.mark.parametrize("has_cache", [True, False])
def test_an_ordinary_user_runs_a_program_with_its_children(has_cache):
    with public_folder(COMMAND, program("service.c")) as folder:
        run(*AS_NOBODY * IS_ROOT, "./heapattach", "run", "--children", "-o", "t.%p", "--", "./service", cwd=folder,
            input="fork 1\nexec\nleak 2\n", env={"HOME": str(folder) if has_cache else "/nonexistent"})
        assert leaked(*folder.glob("t.*")) == 9
        assert len(list(folder.glob(".cache/heapattach/*"))) == has_cache


def test_run_attaches_to_a_program_whose_environment_was_cleared(spawn):
    command = run_service(spawn)
    pid = int(command.ask("pid"))
    assert command.ask("exec-bare") == "ready"
    await_trace(pid, f"t.{pid}")
    heapattach("--mark", "live", pid)
    order(command, "leak 3")
    assert command.finish() == 0
    assert leaked(f"t.{pid}") == 3


def test_run_says_when_a_daemon_outlives_it(spawn):
    command = run_service(spawn)
    daemon = int(command.ask("daemon"))
    assert command.wait() == 0
    order(command, "leak 1")
    assert not is_recorded(daemon)
    command.process.stdin.close()
    assert b"outlived" in command.process.stderr.read()
