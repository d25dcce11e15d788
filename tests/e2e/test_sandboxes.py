"""A sandbox that the program sets up while it is recorded never kills it, and the library makes only listed calls."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import COMMAND, LIBRARY, ROOT, heapattach, report_json, run
from hooking import TRACE, library, mappings, record, recording, start, sum_at, target, work

FATAL = ["libseccomp", "prctl", "syscall", "futex", "strict", "tsc"]


def sandboxed(*arguments):
    return [target("sandboxed.c", "-lseccomp"), *arguments]


def leaked(trace=TRACE):
    return sum_at(report_json(trace), "leak", "leaked_allocations")[0]


def ending(trace=TRACE):
    return Path(trace).read_text().splitlines()[-1]


def assert_ended_by(sandbox, trace=TRACE):
    assert ending(trace).startswith("#E cut") and ("PR_SET_TSC" if sandbox == "tsc" else "seccomp") in ending(trace)
    assert Path(trace).read_text().count(f"\n+ {701:x} ") == 1000


@pytest.mark.parametrize("sandbox, where", [*((sandbox, "self") for sandbox in FATAL), ("libseccomp", "threads"),
                                            ("futex", "one_thread")])
def test_the_process_lives_and_the_trace_says_why_it_ends(spawn, sandbox, where):
    process = start(spawn, *sandboxed(sandbox, where))
    # 3 says that the hooks, which are off, could not be taken out as well.
    with recording(process, "--raw", status=(3, 4)):
        work(process)
    assert_ended_by(sandbox)
    heapattach("--detach", process.pid, status=None)
    heapattach("-o", "again", process.pid, status=3)
    work(process)
    assert process.finish() == 0


def test_ignoring_seccomp_does_not_extend_to_a_later_filter(spawn):
    process = start(spawn, *sandboxed("libseccomp", "self"))
    # Under a filter of its own, heapattach cannot read the process's.
    recorder = spawn(target("no_writable_code.c", "-lseccomp"), COMMAND, "--foreground", "--ignore-seccomp", "-o",
                     TRACE, process.pid, stderr=subprocess.STDOUT)
    assert "recording" in recorder.read_line()
    work(process)
    assert recorder.wait() in (3, 4)
    work(process)


@pytest.mark.parametrize("sandbox, where", [("harmless", "self"), ("harmless", "threads"), ("instruction", "self"),
                                            ("arguments", "self"), ("caller", "self")])
def test_recording_goes_on_where_it_can(spawn, sandbox, where):
    process = start(spawn, *sandboxed(sandbox, where))
    with recording(process):
        work(process)
        assert process.finish() == 0
    report = report_json(TRACE)
    assert report["complete"] and report["end_reason"] == "exited" and leaked() == 1000
    assert sum_at(report, "churn", "allocations")[0] >= 300_000


@pytest.mark.parametrize("options", [[], ["--sample", "4k"]])
@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGKILL])
def test_a_sandbox_that_no_hook_has_seen_survives_the_end_of_the_recording(spawn, end, options):
    process = start(spawn, *sandboxed("instruction", "self"))
    recorder = spawn(COMMAND, "--foreground", *options, "-o", TRACE, process.pid, stderr=subprocess.STDOUT)
    assert "recording" in recorder.read_line()
    work(process)
    os.kill(recorder.pid, end)
    recorder.wait()
    work(process)
    assert process.finish() == 0


def test_the_library_alone_gives_up_if_it_may_not_wait_for_its_output():
    run("env", f"LD_PRELOAD={LIBRARY}", f"HEAPATTACH_OUTPUT={TRACE}", *sandboxed("no_ppoll", "self"), input="\n")
    assert_ended_by("no_ppoll")


@pytest.mark.parametrize("sandbox", [*FATAL, "instruction"])
def test_a_child_that_is_not_recorded_may_enter_any_sandbox(spawn, sandbox):
    process = start(spawn, *sandboxed(sandbox, "fork"))
    with recording(process):
        work(process)
    assert report_json(TRACE)["complete"] and leaked() == 1000


@pytest.mark.parametrize("sandbox", FATAL)
def test_a_recorded_child_lives_and_its_trace_says_why_it_ends(spawn, sandbox):
    process = start(spawn, *sandboxed(sandbox, "fork"))
    heapattach("--children", "--raw", "-o", "trace.%p", process.pid)
    work(process)
    heapattach("--detach", process.pid, status=4)
    (child,) = [path for path in Path().glob("trace.*") if path.name != f"trace.{process.pid}"]
    assert ending(child).startswith("#E cut the target")


@pytest.mark.parametrize("sandbox, where", [*((sandbox, "self") for sandbox in FATAL), ("libseccomp", "threads")])
@pytest.mark.parametrize("way", ["run", "alone"])
def test_a_program_that_is_recorded_from_its_start_lives_too(way, sandbox, where):
    prefix = {"run": [COMMAND, "run", "--raw", "-o", TRACE, "--"],
              "alone": ["env", f"LD_PRELOAD={LIBRARY}", f"HEAPATTACH_OUTPUT={TRACE}"]}[way]
    result = run(*prefix, *sandboxed(sandbox, where), input="\n", status=(0, 4))
    assert result.stdout == "ready\ndone\n"
    assert_ended_by(sandbox)


@pytest.mark.parametrize("sandbox", ["no_memfd", "harmless"])
@pytest.mark.parametrize("way", ["run", "alone"])
def test_a_program_that_is_run_under_a_filter_is_recorded_only_if_that_is_safe(way, sandbox):
    prefix = {"run": [COMMAND, "run", "--children", "-o", "trace.%p", "--"],
              "alone": ["env", f"LD_PRELOAD={LIBRARY}", "HEAPATTACH_OUTPUT=trace.%p"]}[way]
    assert run(*prefix, *sandboxed(sandbox, "exec"), input="\n", status=(0, 4)).stdout == "ready\ndone\n"
    assert sum(leaked(path) for path in Path().glob("trace.*")) == (2000 if sandbox == "harmless" else 1000)


def listed(name):
    text = (ROOT / "track" / "channel" / "control.h").read_text().replace("\\\n", "")
    return [item.strip() for item in re.search(f"#define {name} (.*)", text)[1].split(",")]


def test_the_library_makes_only_the_calls_that_are_listed(spawn):
    """With the symbol table beside the code, new threads, a plugin, sampling, limits and a recorded child."""
    allocator = library("allocator.c", "-Wl,-z,noseparate-code")
    host = target("host.c")
    for program in ([host, "reopen", library("plugin.c")], [target("threads.c"), "churn", 4, 100],
                    [target("life.c"), "fork"]):
        run(COMMAND, "run", "--children", "--mmap", "--sample", "64", "--force", "-o", "trace.%p", "--", "prlimit",
            "--as=8000000000", "--data=8000000000", "strace", "-Afko", "calls",
            *program, input="\n", env={"PATH": "/usr/bin:/bin", "LD_PRELOAD": str(allocator)}, status=(0, 4))
    calls = re.findall(r"^\d+ +(?:<\.\.\. )?(\w+)(.*)\n > \S*libheapattach", Path("calls").read_text(), re.MULTILINE)
    # The constructor's way to the offer page comes on top.
    allowed = {*listed("RECORDING_SYSCALLS"), *listed("OPENING_SYSCALLS"), "SYS_readlinkat", "SYS_openat", "SYS_read"}
    made = {f"SYS_{name}" for name, _ in calls}
    assert {"SYS_memfd_create", "SYS_mprotect", "SYS_mremap"} <= made <= allowed
    protections = {found for _, rest in calls for found in re.findall(r"PROT_[A-Z_|]+", rest)}
    assert protections == {"PROT_READ|PROT_EXEC", *(item.replace(" ", "") for item in listed("LIBRARY_PROTECTIONS"))}
    assert not [rest for name, rest in calls if name == "mprotect" and "PROT_EXEC" in rest]


@pytest.mark.parametrize("layout", ["-Wl,-z,noseparate-code", "-fuse-ld=gold"])
def test_an_allocator_with_its_symbols_beside_its_code_is_hooked_with_no_writable_code(spawn, layout):
    confine = target("no_writable_code.c", "-lseccomp")
    process = start(spawn, confine, target("host.c", "-Wl,-z,lazy"), "reopen", library("plugin.c"),
                    preload=library("allocator.c", layout))
    sizes = set()
    for _ in range(3):
        report = record(process)
        assert [sum_at(report, name, "allocations") for name in ("plugin_construct", "plugin_leak")] == [(100,), (1,)]
        sizes.add(len(mappings(process.pid)))
    work(process)
    assert len(sizes) == 1
