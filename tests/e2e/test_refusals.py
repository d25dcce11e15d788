"""A process that is hard to attach to is recorded all the same, or refused with the cause and left as it was."""

import os
import re
import signal
from pathlib import Path

import pytest

from borrowing import (AS_NOBODY, IS_ROOT, cycle, descriptors, footprint, public_folder, ready, record_leak,
                       record_with_fewest_calls_allowed, refusal, status_field, target)
from harness import COMMAND, heapattach, run, wait_until

needs_root = pytest.mark.skipif(not IS_ROOT, reason="needs root")

MEMFD_CREATE, MPROTECT, RT_SIGRETURN, MOUNT, GETPPID, RESTART_SYSCALL = 319, 10, 15, 165, 110, 219


def confined(spawn, *arguments):
    return ready(spawn(target("confined"), *arguments))


def expect_refusal(process, cause, *options, **how):
    """The message has the cause and then a remedy, and the process has not changed."""
    before = footprint(process.pid)
    message = refusal(process.pid, *options, **how)
    assert cause in message
    assert len(message.splitlines()) == 2, message
    assert footprint(process.pid) == before
    return message


@pytest.mark.parametrize("mode", ["after-main", "small-stack", "coroutine"])
def test_unusual_threads_and_stacks_are_recorded(spawn, mode):
    process = confined(spawn, mode)
    if mode != "coroutine":
        wait_until(lambda: status_field(process.pid, "State") == "Z")
    heapattach("-o", "first.zst", process.pid)
    heapattach("--detach", process.pid)
    record_leak(process)


def test_a_thread_id_stands_for_its_process(spawn):
    process = confined(spawn, "beside-main")
    record_leak(process, max(set(os.listdir(f"/proc/{process.pid}/task")) - {str(process.pid)}))


def test_a_stopped_process_is_refused_and_stays_stopped(spawn):
    process = confined(spawn, "plain")
    os.kill(process.pid, signal.SIGSTOP)
    wait_until(lambda: status_field(process.pid, "State") == "T")
    expect_refusal(process, "it is stopped")
    assert status_field(process.pid, "State") == "T"
    os.kill(process.pid, signal.SIGCONT)
    record_leak(process)


def test_a_stopped_process_is_detached_from_and_stays_stopped(spawn):
    process = confined(spawn, "plain")
    heapattach("-o", "stopped.zst", process.pid)
    os.kill(process.pid, signal.SIGSTOP)
    wait_until(lambda: status_field(process.pid, "State") == "T")
    heapattach("--detach", process.pid)
    wait_until(lambda: status_field(process.pid, "State") == "T")
    os.kill(process.pid, signal.SIGCONT)
    assert process.ask() == "leaked"


@needs_root
def test_a_frozen_process_is_refused(spawn):
    root = next(path for path in map(Path, ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"])
                if (path / "cgroup.controllers").exists())
    if not os.access(root, os.W_OK):
        pytest.skip("control groups are read-only here")
    group = root / f"heapattach-test-{os.getpid()}"
    group.mkdir()
    try:
        with confined(spawn, "plain") as process:
            (group / "cgroup.procs").write_text(str(process.pid))
            (group / "cgroup.freeze").write_text("1")
            wait_until(lambda: "frozen 1" in (group / "cgroup.events").read_text())
            expect_refusal(process, "frozen")
            (group / "cgroup.freeze").write_text("0")
            record_leak(process)
    finally:
        group.rmdir()


def test_a_zombie_and_a_missing_process_are_refused(spawn):
    process = confined(spawn, "plain")
    process.process.stdin.close()
    wait_until(lambda: status_field(process.pid, "State") == "Z")
    assert "zombie" in refusal(process.pid)
    assert "no such process" in refusal(2**31 - 1)


def test_a_traced_process_is_refused_by_naming_its_tracer(spawn):
    tracer = spawn("strace", "-o", os.devnull, target("confined"), "plain")
    ready(tracer)
    pid = int(Path(f"/proc/{tracer.pid}/task/{tracer.pid}/children").read_text())
    assert f"process {tracer.pid} (strace) is already tracing it" in refusal(pid)
    assert tracer.ask() == "leaked"
    assert tracer.finish() == 0


@pytest.mark.parametrize("flags, compiler, cause", [
    (["-static"], "gcc", "statically linked"),
    (["-static-pie"], "gcc", "statically linked"),
    ([], "musl-gcc", "musl"),
    (["-m32"], "gcc", "32-bit"),
])
def test_programs_that_cannot_load_the_library_are_refused(spawn, flags, compiler, cause):
    process = ready(spawn(target("idle", *flags, compiler=compiler)))
    expect_refusal(process, cause)
    assert cause in heapattach("--dry-run", process.pid, status=3).stderr
    assert process.ask() == "alive"


@needs_root
def test_an_ordinary_user_records_only_its_own_dumpable_processes(spawn):
    with public_folder(COMMAND, target("confined")) as folder:
        command = [*AS_NOBODY, folder / "heapattach"]
        own = ready(spawn(*AS_NOBODY, folder / "confined", "plain"))
        record_leak(own, command=command, trace=folder / "own.zst")

        message = expect_refusal(confined(spawn, "plain"), "another user, root", command=command, cwd=folder)
        assert "sudo" in message
        secretive = ready(spawn(*AS_NOBODY, folder / "confined", "not-dumpable"))
        expect_refusal(secretive, "not dumpable", command=command, cwd=folder)
        record_leak(secretive)


@needs_root
def test_root_without_the_capability_is_told_how_to_get_it(spawn):
    command = ["setpriv", "--bounding-set=-sys_ptrace", COMMAND]
    assert "--cap-add SYS_PTRACE" in expect_refusal(confined(spawn, "plain"), "capabilities", command=command)


@needs_root
@pytest.mark.parametrize("mode", ["kill-filter", "deny-filter"])
def test_a_filter_on_other_calls_is_no_obstacle(spawn, mode):
    record_leak(confined(spawn, mode, MOUNT))


@needs_root
@pytest.mark.parametrize("mode, call, name", [
    ("kill-filter", MEMFD_CREATE, "memfd_create"),
    ("kill-filter", MPROTECT, "mprotect"),
    ("deny-filter", RT_SIGRETURN, "rt_sigreturn"),
    ("thread-filter", MEMFD_CREATE, "memfd_create"),
])
def test_a_filter_that_would_kill_is_refused_even_when_overridden(spawn, mode, call, name):
    process = confined(spawn, mode, call)
    expect_refusal(process, f"would kill it for calling {name}")
    if mode != "thread-filter":
        expect_refusal(process, f"would kill it for calling {name}", "--ignore-seccomp")
    assert process.ask() == "leaked"


@needs_root
def test_a_filter_that_forbids_resuming_a_sleep_does_not_kill_it(spawn):
    process = confined(spawn, "kill-filter-in-poll", RESTART_SYSCALL)
    wait_until(lambda: status_field(process.pid, "State") == "S")
    cycle(process.pid)
    assert process.ask() == "ready"


@needs_root
def test_the_calls_that_are_judged_beforehand_are_all_that_are_made(spawn):
    record_with_fewest_calls_allowed(spawn, target("confined"))


@needs_root
def test_a_call_that_the_programs_own_allocator_makes_for_us_does_not_kill_it(spawn):
    process = ready(spawn(target("confined", "-DMALLOC_CALLS=SYS_getppid", "-rdynamic"), "kill-filter", GETPPID))
    cycle(process.pid, status=(0, 4))
    assert status_field(process.pid, "State") != "Z"


@needs_root
@pytest.mark.parametrize("mode", ["plain", "beside-main"])
@pytest.mark.parametrize("user", [["--reuid=12345", "--regid=12345", "--clear-groups"], []], ids=["other", "root"])
def test_the_capability_to_trace_is_enough_for_another_users_process(spawn, user, mode):
    with public_folder(COMMAND, target("confined")) as folder:
        folder.chmod(0o777)
        only_ptrace = [f"--{name}=-all,+sys_ptrace" for name in ("bounding-set", "inh-caps", "ambient-caps")]
        process = ready(spawn(*AS_NOBODY, folder / "confined", mode))
        command = ["setpriv", *user, *only_ptrace, folder / "heapattach"]
        assert "nothing stands in the way" in run(*command, "--dry-run", process.pid).stdout
        record_leak(process, command=command, trace=folder / "other.zst")


def test_a_filter_that_denies_a_needed_call_is_reported(spawn):
    process = confined(spawn, "deny-filter", MEMFD_CREATE)
    assert "seccomp" in expect_refusal(process, "Operation not permitted", "--ignore-seccomp")
    assert process.ask() == "leaked"


def test_a_filter_that_cannot_be_read_needs_the_override(spawn):
    command = ["setpriv", "--bounding-set=-sys_admin", COMMAND] if IS_ROOT else [COMMAND]
    process = confined(spawn, "deny-filter", MOUNT)
    assert "--ignore-seccomp" in expect_refusal(process, "may not read", command=command)
    record_leak(process, None, "--ignore-seccomp", command=command)


def test_strict_mode_is_refused(spawn):
    process = confined(spawn, "strict")
    expect_refusal(process, "strict mode", "--ignore-seccomp")
    assert process.ask() == "leaked"


@pytest.mark.parametrize("mode, room, remedy", [
    ("descriptors", 0, "--nofile"),
    ("descriptors", 1, "--nofile"),
    ("address-space", 0, "--as"),
    ("file-size", 4096, "--fsize"),
])
def test_a_process_at_a_limit_is_refused(spawn, mode, room, remedy):
    process = confined(spawn, mode, room)
    expect_refusal(process, remedy)
    assert process.ask() == "leaked"


@pytest.mark.parametrize("mode, remedy", [("address-space", "--as"), ("file-size", "--fsize")])
def test_a_process_with_room_for_the_library_but_not_its_buffers_runs_on(spawn, mode, remedy):
    process = confined(spawn, mode, 32 << 20)
    before = descriptors(process.pid)
    assert remedy in refusal(process.pid)
    assert descriptors(process.pid) == before
    assert process.ask() == "leaked"


def test_two_spare_descriptors_are_enough(spawn):
    record_leak(confined(spawn, "descriptors", 2))


def test_a_process_out_of_static_tls_is_refused(spawn):
    process = ready(spawn(target("static_tls"), target("static_tls", "-shared", "-fPIC")))
    before = descriptors(process.pid)
    assert "optional_static_tls" in refusal(process.pid)
    assert descriptors(process.pid) == before
    assert process.ask() == "alive"


def test_a_process_that_is_still_starting_is_waited_for(spawn):
    for _ in range(5):
        process = spawn(target("confined"), "plain")
        cycle(process.pid)
        ready(process)
        assert process.ask() == "leaked"


def test_a_program_started_through_the_loader_is_recorded(spawn):
    record_leak(ready(spawn("/lib64/ld-linux-x86-64.so.2", target("confined"), "plain")))


def test_a_dry_run_describes_the_process_without_waking_it(spawn):
    process = ready(spawn(target("confined", "-ljemalloc"), "plain"))
    wait_until(lambda: status_field(process.pid, "State") == "S")
    before = footprint(process.pid), status_field(process.pid, "voluntary_ctxt_switches")
    rows = heapattach("--dry-run", process.pid).stdout
    assert (footprint(process.pid), status_field(process.pid, "voluntary_ctxt_switches")) == before
    glibc = run("getconf", "GNU_LIBC_VERSION").stdout.strip()
    for expected in glibc, "libjemalloc", "seccomp     off", "/confined: malloc", "nothing stands in the way":
        assert expected in rows
    assert "statically" not in rows


@pytest.mark.parametrize("flags, expected", [
    ([], r"allocator +jemalloc, in \S+/confined\n +hooked at their entries: malloc, free,"),
    (["-s"], r"hooked at their entries: malloc, free,(.|\n)*of its jemalloc only the functions that it exports"),
    (["-s", "-Wl,--exclude-libs,ALL"], "jemalloc linked in statically")], ids=["symbols", "exports", "nameless"])
def test_a_dry_run_names_a_linked_in_allocator_and_how_it_is_hooked(spawn, flags, expected):
    process = ready(spawn(target("confined", "-l:libjemalloc_pic.a", "-lm", *flags), "plain"))
    assert re.search(expected, heapattach("--dry-run", process.pid).stdout)
    cycle(process.pid)
    assert process.ask() == "leaked"
