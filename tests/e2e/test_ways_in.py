"""`run`, the library alone and heapattach.h, and their agreement with attaching and with valgrind."""

import fcntl
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from borrowing import plugin, ready
from harness import COMMAND, LIBRARY, heapattach, report_json, run
from recording import (INTERPRETER, attach, figure, leaked, lines_of, linked, order, preloading, program, record,
                       start_service)

SITES = ["site_leak", "site_churn", "site_grow", "site_aligned", "site_new"]
KEYS = ["allocations", "allocated_bytes", "leaked_allocations", "leaked_bytes"]
RUN = [COMMAND, "run", "-o", "t", "--"]


def dhat_figures(workload):
    run("valgrind", "--tool=dhat", "--dhat-out-file=dhat.json", workload)
    dhat = json.loads(Path("dhat.json").read_text())
    points = {site: [point for point in dhat["pps"] if any(site in dhat["ftbl"][frame] for frame in point["fs"])]
              for site in SITES}
    return {site: [sum(point[key] for point in points[site]) for key in ("tbk", "tb", "ebk", "eb")] for site in SITES}


def test_every_way_in_agrees_with_dhat_site_by_site(spawn):
    workload = program("workload.cpp")
    for name, options in {"attached": [], "raw": ["--raw"], "summary": ["--summary"]}.items():
        process = ready(spawn(workload))
        attach(process.pid, "-o", name, *options)
        assert process.ask() == "ready"
        heapattach("--detach", process.pid)
    heapattach("run", "-o", "run", "--", workload)
    run(workload, env=preloading("preloaded"))
    run(linked("workload.cpp", "-DLINKED"), "api")
    expected = dhat_figures(workload)
    assert all(figures[0] for figures in expected.values())
    for trace in "attached", "raw", "summary", "run", "preloaded", "api":
        report = report_json(trace)
        assert report["complete"]
        assert {site: [figure(report, site, key) for key in KEYS] for site in SITES} == expected, trace


@pytest.mark.parametrize("way", ["raw", "preloaded"])
def test_heaptrack_interprets_raw_traces_silently_with_equal_totals(way):
    if way == "raw":
        heapattach("run", "--raw", "--mmap", "-o", "t", "--", program("workload.cpp"))
    else:
        run(program("workload.cpp"), env=preloading("t"))
    result = run(INTERPRETER, input=Path("t").read_text())
    totals = report_json("t")["totals"]
    assert all(re.match(r"heaptrack stats:|\t", line) for line in result.stderr.splitlines())
    Path("interpreted").write_text(result.stdout)
    assert "raw trace itself" in heapattach("report", "interpreted", status=3).stderr
    printed = run("heaptrack_print", "--print-leaks=1", "interpreted")
    assert printed.stderr == "" and "site_leak" in printed.stdout
    assert f"calls to allocation functions: {totals['allocations']} " in printed.stdout
    for label, key in ("total memory leaked", "leaked_bytes"), ("peak heap memory consumption", "peak_bytes"):
        number, unit = re.search(label + r": ([\d.]+)(.)", printed.stdout).groups()
        assert float(number) * 1000 ** "BKM".index(unit) == pytest.approx(totals[key], rel=0.005)


@pytest.mark.parametrize("options", [[], ["--raw"], ["--summary"]], ids=str)
def test_mappings_are_kept_apart_from_the_heap(spawn, options):
    trace = record(start_service(spawn), "map 4096", options=["--mmap", *options])
    assert report_json(trace)["totals"]["leaked_bytes"] == 1 << 20
    assert figure(report_json(trace, "--mmap"), "map_pages") == report_json(trace, "--mmap")["totals"]["leaked_bytes"]
    assert report_json(trace, "--mmap")["totals"]["leaked_bytes"] == 8 * 4096


@pytest.mark.parametrize("way", ["run", "preloaded"])
def test_the_first_constructor_and_the_last_destructor_are_recorded(way):
    host = program("service.c", "-Wl,--no-as-needed", program("lifetime.cpp", "-shared", "-fPIC"))
    if way == "run":
        run(*RUN, host)
    else:
        run(host, env=preloading("t"))
    report = report_json("t")
    held = [(stack["allocated_bytes"], stack["leaked_bytes"]) for stack in report["stacks"]
            if "lifetime" in stack["frames"][0]["module"]]
    assert [sum(column) for column in zip(*held)] == [3333, 2222]
    assert (report["complete"], report["end_reason"]) == (True, "exited")
    assert "A" not in lines_of("t")


def test_run_passes_arguments_streams_and_status():
    result = run(*RUN, "sh", "-c", 'printf "[%s]" "$@"; cat; echo oops >&2; exit 42', "sh", "a b", "", "--raw",
                 input="typed", status=42)
    assert result.stdout == "[a b][][--raw]typed"
    assert result.stderr.startswith("oops\n") and str(Path("t").resolve()) in result.stderr
    assert "--children" in result.stderr


@pytest.mark.parametrize("preload", [None, "", "libm.so.6"])
def test_run_leaves_no_trace_in_what_the_program_inherits(preload):
    environment = {"PATH": os.environ["PATH"], **({} if preload is None else {"LD_PRELOAD": preload})}
    script = "env; ls /proc/self/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status; ulimit -n; cat /proc/$$/oom_score_adj"
    assert run(*RUN, "sh", "-c", script, env=environment).stdout == run("sh", "-c", script, env=environment).stdout


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR2], ids=lambda number: number.name)
def test_run_relays_a_signal_and_ends_as_the_program_did(spawn, number):
    command = start_service(spawn, *RUN, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    order(command, "leak 3")
    command.process.send_signal(number)
    assert command.wait() == -number
    assert (leaked("t"), report_json("t")["end_reason"]) == (3, "died")


def test_run_relays_the_hangup_of_its_own_terminal(spawn):
    screen, terminal = os.openpty()
    command = start_service(spawn, "setsid", "sh", "-c", f'exec "$@" 2<>{os.ttyname(terminal)}', "sh", *RUN)
    os.close(terminal)
    os.close(screen)
    assert command.wait() == -signal.SIGHUP


def test_a_program_goes_on_after_its_recording_is_detached(spawn):
    command = start_service(spawn, *RUN)
    order(command, "leak 3")
    heapattach("--detach", command.ask("pid"))
    order(command, "leak 4")
    assert command.finish() == 0
    assert leaked("t") == 3


def test_run_explains_a_program_that_it_cannot_start_or_record():
    assert "No such file" in run(*RUN, "./missing", status=127).stderr
    assert "Permission denied" in run(*RUN, "/dev/null", status=126).stderr
    assert "static" in run(*RUN, program("service.c", "-static"), status=3).stderr
    assert heapattach("run", "-o", "missing/t", "--", "echo", "ran", status=3).stdout == ""
    assert not list(Path().iterdir())


@pytest.mark.parametrize("compiler, flags", [
    ("gcc", "-std=c99 -no-pie -fno-pie"), ("gcc", "-flto -Wl,--gc-sections -ffunction-sections -fdata-sections"),
    ("gcc", "-s"), ("g++", "-std=c++11 -flto"), ("clang", "-std=c11 -O0"),
    ("clang++", "-std=c++17 -Wno-deprecated -s -no-pie"), ("clang", "-flto -Wl,--gc-sections")])
def test_the_header_works_without_linking(spawn, compiler, flags):
    words = flags.split()
    process = ready(spawn(program("pool.c", "-Wall", "-Wextra", "-pedantic", "-Werror", *words, compiler=compiler)))
    assert process.ask() == "ready"
    trace = attach(process.pid)
    assert process.ask() == "ready"
    heapattach("--detach", process.pid)
    assert process.ask() == "ready"
    report = report_json(trace)
    assert [report["totals"][key] for key in KEYS] == [4, 601, 2, 71]
    assert report_json(trace, "--since", "served one")["totals"]["leaked_bytes"] == 70
    assert "-s" in words or all("serve_request" in stack["frames"][0]["function"] for stack in report["stacks"])


@pytest.fixture
def alone(spawn):
    return spawn(linked("alone.c"))


def test_a_program_starts_and_stops_as_often_as_it_likes(alone):
    assert alone.ask("stop") == "EINVAL"
    assert alone.ask("start missing/t") == "ENOENT"
    assert alone.ask("start fd:77") == alone.ask("start fd:0") == "EBADF"
    before = os.listdir(f"/proc/{alone.pid}/fd")
    for count in 1, 2:
        order(alone, f"start t{count}.%p", f"leak {count}")
        assert alone.ask("start other") == "EBUSY"
        assert "already being recorded" in heapattach(alone.pid, status=3).stderr
        order(alone, "stop", "leak 50")
        assert leaked(f"t{count}.{alone.pid}") == count
    assert os.listdir(f"/proc/{alone.pid}/fd") == before
    assert leaked(record(alone, "leak 3")) == 3


def test_a_program_can_start_again_after_a_sandbox_that_it_failed_to_enter(alone):
    order(alone, "start first")
    assert alone.ask("sandbox") in ("EINVAL", "EACCES")
    assert alone.ask("stop") == "EIO"
    order(alone, "start second", "leak 2", "stop")
    assert leaked("second") == 2


def test_starting_succeeds_while_another_thread_loads_plugins(alone):
    order(alone, f"load {plugin()}")
    for _ in range(40):
        order(alone, "start t", "leak 2", "stop")
        assert sum(line.startswith("v ") for line in Path("t").read_text().splitlines()) == 1
    assert leaked("t") == 2


def test_a_forked_child_stays_out_of_the_trace_and_can_start_its_own(alone):
    order(alone, "start t", "leak 1", "child childs", "stop")
    assert (leaked("t"), leaked("childs")) == (1, 7)
    assert "children" in heapattach("report", "t").stdout


def test_a_second_writer_is_turned_away(alone, spawn):
    order(alone, "start t", "leak 5")
    assert spawn(linked("alone.c")).ask("start t") == "EAGAIN"
    assert "another process is writing" in run("true", env=preloading("t")).stderr
    assert alone.finish() == 0
    assert leaked("t") == 5


def test_a_preloaded_library_says_why_it_cannot_record():
    result = run("echo", "ran", env=preloading("missing/t"))
    assert result.stdout == "ran\n"
    assert result.stderr == "heapattach: cannot record to missing/t: No such file or directory\n"


@pytest.mark.parametrize("output", ["-", "stderr", "fd:1"])
def test_a_stream_holds_one_trace_although_the_program_has_children(output):
    result = run("bash", "-c", "/bin/true; /bin/true; exit", env=preloading(output))
    text = result.stderr if output == "stderr" else result.stdout
    assert len(re.findall("^v ", text, re.MULTILINE)) == 1
    Path("t").write_text(text)
    assert report_json("t")["complete"]


def test_short_and_interrupted_writes_lose_nothing(spawn):
    reading, writing = os.pipe()
    fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
    os.set_blocking(writing, False)
    with open("t", "w") as trace:
        reader = spawn("cat", stdin=reading, stdout=trace)
    process = spawn(linked("alone.c"), pass_fds=[writing])
    os.close(reading)
    os.close(writing)
    order(process, "alarms", f"start fd:{writing}", "leak 100000")
    process.process.send_signal(signal.SIGSTOP)
    process.process.send_signal(signal.SIGCONT)
    order(process, "leak 100000", "stop")
    assert process.finish() == reader.wait() == 0
    assert leaked("t") == 200000


def test_a_closed_pipe_ends_only_the_trace(spawn):
    process = spawn(linked("alone.c"), stderr=subprocess.PIPE)
    order(process, "start stderr")
    process.process.stderr.close()
    order(process, "leak 1000000")
    assert process.ask("stop") == "EPIPE"
    order(process, "start t", "leak 1", "stop")
    assert leaked("t") == 1


def test_a_program_that_reuses_every_descriptor_keeps_its_files_and_its_trace(alone):
    order(alone, "start t", "leak 1", "reuse own", "leak 20000", "stop")
    assert Path("own").read_bytes() == b""
    assert leaked("t") == 20001


@pytest.mark.parametrize("how, reason", [("thread", "exited"), ("at once", "exited")])
def test_other_ways_to_end_lose_neither_events_nor_output(spawn, how, reason):
    process = spawn(linked("alone.c"), env=preloading("t"))
    order(process, "leak 6")
    assert process.ask(f"leave {how}") == "buffered"
    assert process.wait() == 0
    assert (leaked("t"), report_json("t")["end_reason"]) == (6, reason)


def test_a_preloaded_library_without_an_output_stays_idle_until_an_attach(spawn):
    service = start_service(spawn, env={**os.environ, "LD_PRELOAD": str(LIBRARY)})
    assert leaked(record(service, "leak 2")) == 2
