"""Attaching, steering and ending a recording, and the files that it writes."""

import json
import os
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from borrowing import AS_NOBODY, IS_ROOT, public_folder, ready, status_field
from harness import COMMAND, heapattach, report_json, run, wait_until
from recording import (attach, figure, has_channel, has_ended, is_recorded, leaked, lines_of, order, paths, program,
                       record, recorder_of, start_service)

needs_root = pytest.mark.skipif(not IS_ROOT, reason="only root can act as another user or mount a disk")
NO_PID = 2 ** 22 + 1


@pytest.fixture
def service(spawn):
    return start_service(spawn)


def in_foreground(spawn, pid, *options, prefix=()):
    command = spawn(*prefix, COMMAND, "-f", *options, pid, stderr=subprocess.PIPE)
    assert b"Ctrl-C stops" in command.process.stderr.readline()
    return command


def expect_restored(service):
    assert not has_channel(service.pid)
    assert leaked(record(service, "leak 3")) == 3


def test_default_names_are_numbered_and_private(service, tmp_path):
    traces = [record(service, f"leak {count}") for count in (1, 2, 3)]
    assert traces == [tmp_path / f"heapattach.service.{service.pid}{number}.zst" for number in ("", ".2", ".3")]
    assert [leaked(trace) for trace in traces] == [1, 2, 3]
    assert {stat.S_IMODE(trace.stat().st_mode) for trace in traces} == {0o600}


def test_a_shell_captures_the_path_and_the_summary_has_the_true_peak(service):
    started = run("sh", "-c", 'trace=$("$0" -o t.%p "$1" 3>&1); echo "$trace"', COMMAND, service.pid)
    assert paths(started) == [Path.cwd() / f"t.{service.pid}"]
    assert f"heapattach --detach {service.pid}" in started.stderr
    order(service, "spike 8", "leak 10")
    ended = heapattach("--detach", service.pid)
    assert ended.stdout == started.stdout
    assert "leak_blocks" in ended.stderr and "peak 8.0" in ended.stderr
    assert paths(ended)[0].read_text().startswith("v ")


def test_only_force_replaces_a_file(service):
    Path("t.zst").write_text("precious" * 10000)
    assert "--force" in heapattach("-o", "t.zst", service.pid, status=3).stderr
    assert Path("t.zst").read_text() == "precious" * 10000
    trace = record(service, "leak 4", options=["--force", "-o", "t.zst"])
    assert leaked(trace) == 4
    assert stat.S_IMODE(trace.stat().st_mode) == 0o600


@pytest.mark.parametrize("is_alone", [True, False])
@pytest.mark.parametrize("obstacle", ["gone", "static", "recorded"])
def test_a_failed_attach_loses_no_file_and_leaves_none(spawn, service, obstacle, is_alone):
    flags = ["-static"] if obstacle == "static" else []
    bad = NO_PID if obstacle == "gone" else ready(spawn(program("service.c", *flags))).pid
    if obstacle == "recorded":
        attach(bad, "-o", "/dev/null")
    pids = [bad] if is_alone else [service.pid, bad]
    for pid in pids:
        Path(f"old.{pid}").write_text("precious")
    for options in ["--force", "-o", "old.%p"], []:
        result = heapattach(*options, *pids, status=3)
        assert result.stdout == ""
        assert f"cannot attach to {bad}" in result.stderr and f"to {service.pid}" not in result.stderr
        assert {file.name: file.read_text() for file in Path().iterdir()} == {f"old.{pid}": "precious" for pid in pids}
    heapattach("--detach", service.pid, status=3)
    expect_restored(service)


@pytest.mark.parametrize("output, cause", [("missing/t.zst", "No such file"), (".", "Is a directory")])
def test_an_unwritable_output_leaves_the_target_untouched(service, output, cause):
    assert cause in heapattach("-o", output, service.pid, status=3).stderr
    assert "heapattach" not in Path(f"/proc/{service.pid}/maps").read_text().replace(str(program("service.c")), "")


@pytest.mark.parametrize("options", [["-o", "-"], ["-o", "/dev/stdout"], ["-f", "-o", "-", "--children"],
                                     ["--raw", "--summary"], ["-o", "one.zst", NO_PID + 1]], ids=str)
def test_options_that_cannot_work_are_wrong_usage(options):
    heapattach(*options, NO_PID, status=2)


def test_several_processes_are_recorded_and_detached_together_or_apart(spawn):
    services = [start_service(spawn) for _ in range(3)]
    pids = [service.pid for service in services]
    Path(f"t.{pids[0]}.zst").write_text("old" * 10000)
    traces = [Path.cwd() / f"t.{pid}.zst" for pid in pids]
    assert paths(heapattach("--force", "-o", "t.%p.zst", *pids)) == traces
    heapattach("--mark", "all", *pids)
    assert paths(heapattach("--detach", pids[0])) == traces[:1]
    for count, service in enumerate(services):
        order(service, f"leak {count + 1}")
    assert paths(heapattach("--detach", *pids[1:])) == traces[1:]
    assert [leaked(trace, "--since", "all") for trace in traces] == [0, 2, 3]


def test_a_duration_ends_the_recording_and_the_trace_can_be_piped(service):
    Path("t").write_text(heapattach("-d", "100ms", "-o", "-", service.pid).stdout)
    report = report_json("t")
    assert (report["complete"], report["end_reason"]) == (True, "detached")
    assert report["duration_ms"] >= 100
    expect_restored(service)


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGHUP", "detach", "exit"])
def test_the_foreground_returns_with_a_complete_trace(spawn, service, ending):
    command = in_foreground(spawn, service.pid)
    order(service, "leak 6")
    if ending == "detach":
        heapattach("--detach", service.pid)
    elif ending == "exit":
        assert service.finish() == 0
    else:
        command.process.send_signal(signal.Signals[ending])
    trace = command.read_line()
    assert command.wait() == 0
    assert leaked(trace) == 6
    assert report_json(trace)["end_reason"] == ("exited" if ending == "exit" else "detached")
    assert ending == "exit" or not has_channel(service.pid)


def test_under_nohup_a_hangup_does_not_end_the_recording(spawn, service):
    command = in_foreground(spawn, service.pid, prefix=["nohup"])
    command.process.send_signal(signal.SIGHUP)
    for _ in range(2):
        heapattach("--mark", "later", service.pid)
    order(service, "leak 2")
    assert leaked(paths(heapattach("--detach", service.pid))[0]) == 2


def test_a_terminal_gets_a_progress_line(spawn, service):
    screen, terminal = os.openpty()
    command = spawn(COMMAND, "-f", service.pid, stderr=terminal)
    os.close(terminal)
    shown = b""
    while b"Ctrl-C" not in shown:
        shown += os.read(screen, 4096)
    order(service, "leak 12")
    while b"12 allocations" not in shown:
        shown += os.read(screen, 4096)
    heapattach("--detach", service.pid)
    assert command.wait() == 0
    os.close(screen)


def test_the_search_for_a_safe_point_ends_at_the_timeout_or_at_ctrl_c(spawn, service):
    order(service, "hang")
    assert "within 50" in heapattach("--timeout", "50ms", service.pid, status=3).stderr
    command = spawn(COMMAND, "-f", "--timeout", "1h", service.pid, stderr=subprocess.DEVNULL)
    wait_until(lambda: list(Path().iterdir()))
    command.process.send_signal(signal.SIGINT)
    assert command.wait() == 3
    assert not list(Path().iterdir())


def test_a_pipe_that_no_one_reads_holds_up_neither_the_target_nor_the_user(spawn, service):
    os.mkfifo("pipe")
    assert "no one is reading" in heapattach("-o", "pipe", service.pid, status=3).stderr
    command = in_foreground(spawn, service.pid, "-o", "-")
    order(service, "random 100000")
    wait_until(lambda: command.process.send_signal(signal.SIGINT) or command.process.poll() is not None)
    assert command.wait() == 4
    heapattach("--detach", service.pid, status=4)
    expect_restored(service)


def test_the_end_of_a_job_ends_its_recording(spawn, service):
    job = spawn("cat")
    trace = attach(service.pid, "--until-exit", job.pid)
    recorder = recorder_of(service.pid)
    order(service, "leak 5")
    job.process.kill()
    wait_until(lambda: has_ended(recorder))
    assert leaked(trace) == 5
    assert "no process" in heapattach("--until-exit", NO_PID, service.pid, status=3).stderr
    expect_restored(service)


@pytest.mark.parametrize("is_collected", [True, False])
@pytest.mark.parametrize("reason", ["exited", "died"])
def test_a_late_detach_still_gives_the_path_once(service, reason, is_collected):
    trace = attach(service.pid)
    recorder = recorder_of(service.pid)
    order(service, "leak 9")
    if reason == "died":
        os.kill(service.pid, signal.SIGKILL)
    service.process.stdin.close()
    wait_until(lambda: has_ended(recorder))
    if is_collected:
        service.wait()
    assert paths(heapattach("--detach", service.pid)) == [trace]
    assert (leaked(trace), report_json(trace)["end_reason"]) == (9, reason)
    heapattach("--detach", service.pid, status=3)


def test_marks_divide_the_events_exactly_and_status_counts_them(service):
    trace = attach(service.pid)
    order(service, "leak 3")
    heapattach("--mark", "warm", service.pid)
    assert figure(report_json(trace), "leak_blocks") == 300
    order(service, "leak 40")
    heapattach("--mark", "loaded", service.pid)
    order(service, "leak 500")
    wait_until(lambda: "543 allocations" in heapattach("--status", service.pid).stdout)
    assert heapattach("--status").stdout.count(str(trace)) == 1
    heapattach("--mark", "x" * 1001, service.pid, status=2)
    heapattach("--detach", service.pid)
    assert leaked(trace, "--since", "warm", "--until", "loaded") == 40
    for command in ["--status"], ["--mark", "late"], ["--detach"]:
        assert "not being recorded" in heapattach(*command, service.pid, status=3).stderr


def test_depth_cuts_stacks_and_says_so(service):
    [stack] = report_json(record(service, "descend 50", options=["--depth", "5"]))["stacks"]
    assert [frame["function"] for frame in stack["frames"]] == ["leak_blocks"] + ["descend"] * 4 + ["[stack cut]"]


def test_hostile_names_and_labels_stay_text(spawn):
    service = start_service(spawn, "bash", "-c", 'exec -a "$0" "$1"', b"a\n+ 0\n\x1b[2J\xff")
    order(service, "name ../\x1b[2J $(x)")
    started = heapattach(service.pid)
    label = 'b\n#E cut\n"\x1b[2J</script>'
    heapattach("--mark", label, service.pid)
    order(service, "leak 2")
    results = [started, heapattach("--status", service.pid), heapattach("--detach", service.pid)]
    [trace] = paths(started)
    assert trace == Path.cwd() / f"heapattach...___2J___x_.{service.pid}.zst"
    assert not any("\x1b" in result.stdout + result.stderr for result in [*results, heapattach("report", trace)])
    assert leaked(trace, "--since", label) == 2
    assert all(line.isprintable() for line in lines_of(trace))


def test_of_two_attaches_or_detaches_at_once_none_does_harm(spawn, service):
    for _ in range(5):
        rivals = [spawn(COMMAND, service.pid, stderr=subprocess.PIPE) for _ in range(2)]
        winner, loser = sorted(rivals, key=lambda rival: rival.wait())
        assert (winner.wait(), loser.wait()) == (0, 3)
        assert b"already" in loser.process.stderr.read()
        order(service, "leak 2")
        rivals = [spawn(COMMAND, "--detach", service.pid, stderr=subprocess.DEVNULL) for _ in range(2)]
        assert sorted(rival.wait() for rival in rivals) in ([0, 0], [0, 3])
        assert leaked(winner.read_line()) == 2
    assert len(list(Path().iterdir())) == 5


@needs_root
def test_a_reused_pid_is_not_taken_for_the_recorded_process():
    script = """mount -t tmpfs none /tmp; cd /tmp
        begin() { echo 999 >/proc/sys/kernel/ns_last_pid; sleep 60 & until grep -q sleep /proc/$!/comm; do :; done; }
        begin; /proc/self/fd/0 -f 1000 2>log >/dev/null <&3 & until grep -q Ctrl-C log; do :; done
        kill 1000; wait; sleep 0.02
        begin; echo $!; /proc/self/fd/0 --detach 1000 <&3"""
    with open(COMMAND) as command:
        result = run("unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", "exec 3<&0; " + script,
                     stdin=command, status=3)
    assert result.stdout == "1000\n"
    assert "not being recorded" in result.stderr


@needs_root
def test_users_record_their_own_processes_and_no_one_else_steers(spawn):
    stranger = ["setpriv", "--reuid=65533", "--regid=65533", "--clear-groups"]
    with public_folder(COMMAND, program("service.c")) as folder:
        command = folder / "heapattach"
        service = ready(spawn(*AS_NOBODY, folder / "service"))
        for detacher in AS_NOBODY, []:
            [trace] = paths(run(*AS_NOBODY, command, service.pid, cwd=folder))
            for request in ["--detach"], ["--mark", "theirs"], ["--status"]:
                refused = run(*stranger, command, *request, service.pid, status=3)
                assert "another user" in refused.stderr and refused.stdout == ""
            order(service, "leak 8")
            assert paths(run(*detacher, command, "--detach", service.pid)) == [trace]
            assert leaked(trace) == 8
            assert "#K theirs" not in lines_of(trace)


def expect_cut_short(service, trace, cause, reason):
    wait_until(lambda: not order(service, "random 50000", "leak 50000") and not is_recorded(service.pid))
    assert cause in heapattach("--detach", service.pid, status=4).stderr
    if reason:
        assert report_json(trace, "--top", "1")["end_reason"] == reason
        heapattach("check", "--max-leaked", "1T", trace, status=4)
    expect_restored(service)


@pytest.mark.parametrize("name", ["t", "t.zst"])
def test_the_size_limit_ends_the_recording_cleanly(service, name):
    trace = attach(service.pid, "--max-size", "200k", "-o", name)
    expect_cut_short(service, trace, "--max-size", "limit")
    assert 150 * 1024 < trace.stat().st_size <= 200 * 1024


def test_the_memory_limit_ends_the_recording_cleanly(service):
    attach(service.pid)
    limit = int(status_field(recorder_of(service.pid), "RssAnon")) + 16 * 1024
    heapattach("--detach", service.pid)
    expect_cut_short(service, attach(service.pid, "--max-memory", f"{limit}k"), "--max-memory", "limit")


def test_a_failing_write_ends_the_recording_cleanly(service):
    expect_cut_short(service, attach(service.pid, "-o", "/dev/full"), "No space left", None)


@needs_root
def test_a_nearly_full_disk_ends_the_recording_cleanly(spawn, service):
    os.mkdir("disk")
    holder = ready(spawn("unshare", "--mount", "sh", "-c", "mount -t tmpfs -o size=1m none disk; echo ready; cat"))
    trace = attach(service.pid, "-o", f"/proc/{holder.pid}/root/{Path.cwd()}/disk/t")
    expect_cut_short(service, trace, "the disk is nearly full", "limit")


def test_a_closed_pipe_ends_the_recording_cleanly(spawn, service):
    command = in_foreground(spawn, service.pid, "-o", "-")
    command.process.stdout.close()
    order(service, "random 100000")
    assert command.wait() == 4
    assert b"Broken pipe" in command.process.stderr.read()
    expect_restored(service)


def test_the_target_outlives_a_killed_recorder_and_detach_cleans_up(service):
    trace = attach(service.pid)
    order(service, "leak 20")
    wait_until(lambda: '"leaked_bytes": 2000' in heapattach("report", "--json", trace, status=None).stdout)
    os.kill(recorder_of(service.pid), signal.SIGKILL)
    order(service, "churn 2000000")
    result = heapattach("--detach", service.pid, status=4)
    assert paths(result) == [trace] and "was killed" in result.stderr
    assert (report_json(trace)["complete"], figure(report_json(trace), "leak_blocks")) == (False, 2000)
    expect_restored(service)


def test_the_target_goes_on_without_a_stopped_recorder(service):
    trace = attach(service.pid)
    os.kill(recorder_of(service.pid), signal.SIGSTOP)
    order(service, "churn 2000000")
    assert "no progress" in heapattach("--detach", service.pid, status=4).stderr
    assert not report_json(trace)["complete"]
    expect_restored(service)


def test_dropped_events_are_counted_exactly(service):
    trace = attach(service.pid, "--on-full", "drop", "--raw")
    recorder = recorder_of(service.pid)
    order(service, "churn 1")
    os.kill(recorder, signal.SIGSTOP)
    order(service, "churn 500000")
    os.kill(recorder, signal.SIGCONT)
    order(service, "churn 9999")
    assert "events were lost" in heapattach("--detach", service.pid, status=4).stderr
    report = json.loads(heapattach("report", "--json", trace).stdout)
    assert not report["complete"] and report["lost_events"] > 0
    assert report["lost_events"] + sum(line[0] in "+-" for line in lines_of(trace)) == 2 * 510000


def another_version():
    # The two names have the same hash, so the library's symbol table stays valid.
    other = Path("other").resolve()
    other.write_bytes(COMMAND.read_bytes().replace(b"heapattach_control_3", b"heapattach_control^T")
                      .replace(b"hattach3", b"hattach0"))
    other.chmod(0o755)
    return other


def test_another_version_can_attach_once_the_first_has_detached(service):
    other = another_version()
    for count, (command, rival) in enumerate([(other, COMMAND), (COMMAND, other), (other, COMMAND)], 1):
        run(command, "--force", "-o", "trace", service.pid)
        assert "another version" in run(rival, service.pid, status=3).stderr
        order(service, f"leak {count}")
        run(command, "--detach", service.pid)
        assert leaked("trace") == count


def test_hooks_that_another_version_left_are_not_reported_as_removed(service):
    other = another_version()
    run(other, "-o", "trace", service.pid)
    recorder = recorder_of(service.pid)
    os.kill(recorder, signal.SIGKILL)
    wait_until(lambda: has_ended(recorder))
    for option in "--detach", "--dry-run":
        assert "another version" in heapattach(option, service.pid, status=3).stderr
    run(other, "--detach", service.pid, status=4)
    heapattach("--dry-run", service.pid)
