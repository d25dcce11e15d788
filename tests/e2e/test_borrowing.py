"""The thread that heapattach borrows goes on as if nothing had happened, whatever it was doing."""

import contextlib
import itertools
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from borrowing import (CHILD_STEPS, allocator_flags, attach_while_executing, cycle, cycle_until_killed,
                       cycle_while_forking, descriptors, expect_alive, expect_intact, plugin, ready, record_leak,
                       refusal, state_target, status_field, survives_each_kill, target, wait_until_asleep)
from harness import COMMAND, TIMEOUT, heapattach, report_json, wait_until

LARGE = 4 << 20


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("mode", ["arena", "mmap", "aligned", "dlopen", "fork", "callback", "threads", "setuid"])
def test_threads_that_live_inside_the_c_library_are_attached_to_every_time(spawn, mode, threads):
    process = ready(spawn(target("busy"), mode, threads, plugin()))
    cycle(process.pid, 2, "--timeout", "50s")
    if (mode, threads) == ("callback", 3):
        # The lock is not fair, so these threads starve each other without our help.
        assert process.process.poll() is None
    else:
        expect_alive(process)


@pytest.mark.parametrize("allocator", ["jemalloc", "tcmalloc_minimal", "mimalloc"])
def test_a_thread_that_lives_inside_another_allocator_is_attached_to(spawn, allocator):
    process = ready(spawn(target("busy", *allocator_flags(allocator)), "arena", 1))
    cycle(process.pid, 2, "--timeout", "50s")
    expect_alive(process)


def test_a_constructor_that_waits_for_the_idle_thread_causes_no_deadlock(spawn):
    process = ready(spawn(target("constructor", "-rdynamic"), plugin()))
    assert "dynamic loader" in refusal(process.pid, "--timeout", "300ms")
    assert process.ask() == "loaded"
    cycle(process.pid)
    assert process.ask() == "alive"


@pytest.mark.parametrize("mode", ["epoll_wait", "poll", "ppoll", "select", "read", "recv"])
def test_a_wait_for_input_is_not_interrupted(spawn, mode):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        process = ready(spawn(target("blocked"), mode, stdin=theirs))
        wait_until_asleep(process.pid)
        cycle(process.pid, 2)
        ours.send(b"\n")
        process.expect("woken")


@pytest.mark.parametrize("mode", ["epoll_pwait", "nanosleep", "sigtimedwait", "sigsuspend", "semop", "condition"])
def test_a_wait_ends_with_its_signal_and_no_sooner(spawn, mode):
    process = ready(spawn(target("blocked"), mode))
    wait_until_asleep(process.pid)
    cycle(process.pid, 2)
    wait_until_asleep(process.pid)
    os.kill(process.pid, signal.SIGUSR1)
    process.expect("woken")


def test_accept_with_a_timeout_is_not_interrupted(spawn):
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as client:
        listener.bind("listener")
        listener.listen()
        process = ready(spawn(target("blocked"), "accept", listener.fileno(), pass_fds=[listener.fileno()]))
        wait_until_asleep(process.pid)
        cycle(process.pid, 2)
        client.connect("listener")
        process.expect("woken")


def test_a_sleep_resumes_towards_its_own_deadline(spawn):
    process = ready(spawn(target("blocked"), "nanosleep"))
    wait_until_asleep(process.pid)
    cycle(process.pid, 2)
    wait_until_asleep(process.pid)
    restart_syscall = "219"
    assert Path(f"/proc/{process.pid}/syscall").read_text().split()[0] == restart_syscall


@pytest.mark.parametrize("mode", ["write", "waitall"])
def test_a_large_transfer_is_not_cut_short(spawn, mode):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        process = ready(spawn(target("blocked"), mode, stdin=theirs))
        ours.send(b"x")
        wait_until_asleep(process.pid)
        result = heapattach("-o", "large.zst", "--timeout", "100ms", process.pid, status=(0, 3))
        assert result.returncode == 0 or "cut short" in result.stderr
        if mode == "write":
            assert len(ours.recv(LARGE, socket.MSG_WAITALL)) == LARGE
        else:
            ours.sendall(bytes(LARGE - 1))
        process.expect("woken")


@pytest.mark.parametrize("mode", ["sendfile", "copy_file_range", "getrandom", "urandom", "readv-zero", "pipe", "socket",
                                  "writev", "sendmsg", "sendfile-socket", "waitall", "low-water"])
def test_a_thread_that_does_nothing_but_large_transfers_gets_every_count_in_full(spawn, mode):
    process = ready(spawn(target("transfers"), mode))
    cycle(process.pid, 3, "--timeout", "50s")
    expect_alive(process)


@pytest.mark.parametrize("mode", ["write", "waitall"])
def test_a_transfer_that_stays_blocked_is_continued_after_each_stop(spawn, mode):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        process = ready(spawn(target("blocked"), mode, stdin=theirs))
        ours.send(b"x")
        wait_until_asleep(process.pid)
        cycle(process.pid, 1, "--timeout", "50s")
        if mode == "write":
            assert len(ours.recv(LARGE, socket.MSG_WAITALL)) == LARGE
        else:
            ours.sendall(bytes(LARGE - 1))
        process.expect("woken")


@pytest.mark.parametrize("mode, ending", [("write", "close"), ("writev", "close"), ("send", "close"),
                                          ("sendmsg", "close"), ("waitall", "close"), ("write", "signal")])
def test_a_continued_transfer_ends_early_for_its_own_reasons(spawn, mode, ending):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
        ours, theirs = socket.create_connection(server.getsockname()), server.accept()[0]
    with ours, theirs:
        ours.send(b"x")
        if mode != "waitall":
            # A reset that follows this raises SIGPIPE in a send that has moved nothing.
            ours.shutdown(socket.SHUT_WR)
        process = ready(spawn(target("cut_short"), mode, stdin=theirs))
        wait_until_asleep(process.pid)
        cycle(process.pid, 1, "--timeout", "50s")
        wait_until_asleep(process.pid)
        if ending == "close":
            ours.close()
        else:
            os.kill(process.pid, signal.SIGUSR1)
        process.expect("short")


def test_a_read_into_several_buffers_waits_for_no_more_than_its_low_water_mark(spawn):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.send(bytes(50))
        process = ready(spawn(target("cut_short"), "low-water", stdin=theirs))
        wait_until_asleep(process.pid)
        heapattach("-o", "low.zst", "--timeout", "1s", process.pid, status=(0, 3))
        ours.send(bytes(50))
        process.expect("short")


def test_a_copy_that_ends_at_the_limit_on_file_size_is_not_continued(spawn):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        process = ready(spawn(target("cut_short"), "size-limit", stdin=theirs))
        process.expect("copying")
        for _ in range(20):
            assert "limit on file size" in refusal(process.pid)
        ours.send(b"x")
        process.expect("short")


def test_a_transfer_that_could_not_be_continued_is_never_stopped(spawn):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.send(bytes(50))
        process = ready(spawn(target("blocked"), "low-water", stdin=theirs))
        wait_until_asleep(process.pid)
        assert "cut short" in refusal(process.pid, "--timeout", "1s")
        ours.send(bytes(50))
        process.expect("woken")


@pytest.mark.parametrize("mode", ["epoll_wait", "raw-epoll_wait", "sigtimedwait", "raw-sigtimedwait", "semtimedop"])
def test_a_timeout_is_neither_renewed_nor_cut_short(spawn, mode):
    """A timeout that began again with the attach would end two seconds late."""
    process = ready(spawn(target("timed"), mode, 4000))
    time.sleep(2)
    cycle(process.pid)
    assert 4000 <= int(process.read_line()) < 5500


def test_a_thread_with_a_socket_timeout_is_stopped_when_its_next_wait_begins(spawn):
    process = ready(spawn(target("timed"), "recv", 2500))
    time.sleep(1.5)
    heapattach("-o", "timed.zst", "--timeout", "50s", process.pid)
    assert 2490 <= int(process.read_line()) < 3700


def test_a_detach_that_finds_no_thread_still_ends_the_recording(spawn):
    process = ready(spawn(target("confined"), "unknown-wait"))
    heapattach("-o", "ended.zst", "--timeout", "2s", process.pid)
    assert process.ask() == "waiting"
    wait_until_asleep(process.pid)
    message = heapattach("--detach", process.pid, status=3).stderr
    assert "cannot be interrupted safely" in message and "no longer record" in message
    assert process.ask() == "ready"
    report = report_json("ended.zst")
    assert report["complete"] and not report["stacks"]
    heapattach("--detach", process.pid)
    record_leak(process)


def test_a_program_whose_output_pipe_is_full_is_attached_to(spawn):
    reader, writer = os.pipe()
    process = ready(spawn(target("blocked"), "small-writes", writer, pass_fds=[writer]))
    os.close(writer)
    wait_until_asleep(process.pid)
    cycle(process.pid)
    with open(reader, "rb") as output:
        assert len(output.read()) == LARGE
    process.expect("woken")


def test_registers_red_zone_errno_and_dlerror_are_kept(spawn):
    process = state_target(spawn)
    cycle(process.pid, 3)
    expect_intact(process)


def test_a_cpu_without_xsave_will_do(spawn):
    process = ready(spawn(target("idle")))
    cycle(process.pid, 2, command=[target("without_request", "-DNO_XSAVE"), COMMAND])
    assert process.ask() == "alive"


@pytest.mark.parametrize("kernel", ["this", "before 5.13"])
def test_a_restartable_sequence_is_aborted(spawn, kernel):
    process = ready(spawn(target("rseq")))
    cycle(process.pid, 2, command=[COMMAND] if kernel == "this" else [target("without_request"), COMMAND])
    expect_intact(process)


@pytest.mark.parametrize("allocator", [None, "jemalloc", "tcmalloc_minimal"])
@pytest.mark.parametrize("step", CHILD_STEPS)
def test_a_child_that_is_forked_meanwhile_can_use_the_loader(spawn, step, allocator):
    for _ in range(2):
        cycle_while_forking(spawn, step, 2, *allocator_flags(allocator))


def test_spare_code_is_written_only_when_needed_and_never_over_that_of_another_version(spawn):
    def open_memory(process):
        return open(f"/proc/{process.pid}/mem", "r+b", buffering=0)

    def last_pages_of_code(process):
        lines = [line.split() for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines()]
        starts = {line[-1]: int(line[0].split("-")[1], 16) - 4096 for line in lines
                  if line[1] == "r-xp" and re.search(r"/(ld-|libc[.-]|forker)", line[-1])}.values()
        with open_memory(process) as memory:
            return {start: os.pread(memory.fileno(), 4096, start) for start in starts}

    plain = ready(spawn(target("forker"), "none"))
    before = last_pages_of_code(plain)
    cycle(plain.pid, 1, "--timeout", "50s")
    assert last_pages_of_code(plain) == before

    first, second = (ready(spawn(target("forker", *allocator_flags("jemalloc")), "none")) for _ in range(2))
    cycle(first.pid, 1, "--timeout", "50s")
    # These bytes are a constant in the fork handler.
    other_version = [page.replace(b"paeh", b"rhto") for page in last_pages_of_code(first).values()]
    assert other_version != list(last_pages_of_code(first).values())
    with open_memory(second) as memory:
        for start, page in zip(last_pages_of_code(second), other_version):
            os.pwrite(memory.fileno(), page, start)
    cycle(second.pid, 1, "--timeout", "50s")
    assert list(last_pages_of_code(second).values()) == other_version


def test_a_thread_that_is_stuck_flushing_all_streams_is_no_obstacle(spawn):
    process = ready(spawn(target("stuck_flush")))
    cycle(process.pid, 1, "--timeout", "50s")
    assert process.ask() == "alive"


def test_a_thread_that_waits_for_the_list_of_streams_goes_on_when_heapattach_is_killed(spawn):
    process = ready(spawn(target("stuck_flush")))
    for thread in os.listdir(f"/proc/{process.pid}/task"):
        wait_until_asleep(thread)
    command = spawn(COMMAND, "-o", "stuck.zst", "--timeout", "50s", process.pid)
    futex = "202"

    def kill_during_wait():
        waits = False
        with contextlib.suppress(OSError):
            tracer = status_field(process.pid, "TracerPid")
            recorder = int(status_field(tracer, "Tgid"))
            os.kill(recorder, signal.SIGSTOP)
            try:
                wait_until(lambda: status_field(tracer, "State") == "T")
                waits = (Path(f"/proc/{process.pid}/syscall").read_text().split()[0] == futex and
                         status_field(process.pid, "State") == "S")
            finally:
                os.kill(recorder, signal.SIGKILL if waits else signal.SIGCONT)
        return waits or command.process.poll() is not None

    wait_until(kill_during_wait)
    assert process.ask() == "alive"


def test_an_exec_that_kills_the_borrowed_thread_is_not_held_up(spawn):
    attach_while_executing(spawn, 150)


def test_no_signal_is_lost_or_doubled(spawn):
    process = ready(spawn(target("signals")))
    cycle(process.pid, 5, "--timeout", "50s")
    expect_alive(process)


def test_only_one_thread_is_stopped(spawn):
    process = ready(spawn(target("confined"), "beside-main"))
    threads = os.listdir(f"/proc/{process.pid}/task")
    for thread in threads:
        wait_until_asleep(thread)
    before = [status_field(thread, "voluntary_ctxt_switches") for thread in threads]
    heapattach("-o", "one.zst", process.pid)
    after = [status_field(thread, "voluntary_ctxt_switches") for thread in threads]
    assert sum(old != new for old, new in zip(before, after)) == 1


def test_the_stack_stays_unexecutable_and_the_library_has_a_harmless_name(spawn):
    process = ready(spawn("/usr/bin/python3", "-uc", """
import ctypes, os, shutil, sys
print("ready")
input()
for _ in range(8):
    copy = os.memfd_create("plugin")
    os.write(copy, open(sys.argv[1], "rb").read())
    for folder in "self", "thread-self":
        assert not hasattr(ctypes.CDLL(f"/proc/{folder}/fd/{copy}"), "heapattach_start")
print("distinct")
""", plugin()))
    cycle(process.pid)
    assert "rwx" not in Path(f"/proc/{process.pid}/maps").read_text()
    assert process.ask() == "distinct"


def test_of_racing_commands_one_wins_and_the_library_is_loaded_once(spawn):
    process = ready(spawn(target("confined"), "beside-main"))
    racers = [subprocess.Popen([COMMAND, "-o", f"{number}.zst", str(process.pid)]) for number in range(4)]
    assert sorted(racer.wait(TIMEOUT) for racer in racers) == [0, 3, 3, 3]
    lines = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
    assert len({line.split()[4] for line in lines if "libheapattach" in line}) == 1
    heapattach("--detach", process.pid)
    assert process.ask() == "leaked"


def attach_into_blocking_malloc(spawn, *options):
    process = ready(spawn(target("slow_malloc", "-rdynamic")))
    command = spawn(COMMAND, "-o", "held.zst", *options, process.pid, stderr=subprocess.STDOUT)
    process.expect("blocked")
    return process, command


def test_a_call_that_blocks_is_left_to_finish_by_itself(spawn):
    process, command = attach_into_blocking_malloc(spawn, "--timeout", "500ms")
    assert "held up" in command.read_line()
    assert command.wait() == 3
    wait_until(lambda: status_field(process.pid, "TracerPid") == "0")
    assert int(status_field(process.pid, "SigBlk"), 16) == 0
    Path("go").touch()
    assert process.ask() == "alive"
    assert descriptors(process.pid) == ["0", "1", "2"]


def test_a_process_that_dies_while_borrowed_keeps_its_exit_status(spawn):
    process, command = attach_into_blocking_malloc(spawn)
    process.process.kill()
    assert "it has exited" in command.read_line()
    assert (command.wait(), process.wait()) == (3, -signal.SIGKILL)


def test_a_stop_signal_during_the_call_stops_the_process_afterwards(spawn):
    process, command = attach_into_blocking_malloc(spawn, "--timeout", "50s")
    os.kill(process.pid, signal.SIGSTOP)
    Path("go").touch()
    assert command.wait() == 0
    wait_until(lambda: status_field(process.pid, "State") == "T")
    os.kill(process.pid, signal.SIGCONT)
    assert process.ask() == "alive"


# The soak command tries every step. Here, strides that share no factor with the length of a call cover each kind.
@pytest.mark.parametrize("first", [1, 2])
def test_a_running_thread_restores_itself_when_heapattach_is_killed(spawn, first):
    survives_each_kill(lambda: state_target(spawn), expect_intact, itertools.count(first, 7))


def test_a_waiting_thread_restores_itself_when_heapattach_is_killed(spawn):
    def start():
        process = ready(spawn(target("blocked"), "sigsuspend"))
        wait_until_asleep(process.pid)
        return process

    def check(process):
        os.kill(process.pid, signal.SIGUSR1)
        process.expect("woken")

    survives_each_kill(start, check, itertools.count(3, 11))


@pytest.mark.parametrize("allocator", [None, "jemalloc"])
def test_forks_go_on_when_heapattach_is_killed(spawn, allocator):
    flags = allocator_flags(allocator)
    # The wait for a fork that is under way begins at about step 45, and each of its steps is tried.
    steps = itertools.chain(range(4, 44, 17), range(44, 56), itertools.count(56, 17))
    survives_each_kill(lambda: ready(spawn(target("forker", *flags), "none")), expect_alive, steps)


@pytest.mark.parametrize("step", [40, 90])
def test_a_transfer_that_is_being_continued_completes_when_heapattach_is_killed(spawn, step):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        process = ready(spawn(target("blocked"), "write", stdin=theirs))
        wait_until_asleep(process.pid)
        assert cycle_until_killed(process.pid, step)
        assert len(ours.recv(LARGE, socket.MSG_WAITALL)) == LARGE
        process.expect("woken")
