"""The thread that heapattach borrows goes on as if nothing had happened, whatever it was doing."""

import ctypes.util
import itertools
import os
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pytest

from borrowing import cycle, descriptors, expect_alive, plugin, ready, refusal, status_field, target
from harness import COMMAND, TIMEOUT, heapattach, wait_until

LARGE = 4 << 20


def wait_until_asleep(pid):
    wait_until(lambda: status_field(pid, "State") == "S")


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
    process = ready(spawn(target("busy", f"-l:{ctypes.util.find_library(allocator)}"), "arena", 1))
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
        assert "cut short" in refusal(process.pid, "--timeout", "100ms")
        if mode == "write":
            assert len(ours.recv(LARGE, socket.MSG_WAITALL)) == LARGE
        else:
            ours.sendall(bytes(LARGE - 1))
        process.expect("woken")


def test_a_program_whose_output_pipe_is_full_is_attached_to(spawn):
    reader, writer = os.pipe()
    process = ready(spawn(target("blocked"), "small-writes", writer, pass_fds=[writer]))
    os.close(writer)
    wait_until_asleep(process.pid)
    cycle(process.pid)
    with open(reader, "rb") as output:
        assert len(output.read()) == LARGE
    process.expect("woken")


def state_target(spawn):
    return ready(spawn(target("state", "-lm")))


def expect_intact(process):
    os.kill(process.pid, signal.SIGUSR1)
    process.expect("intact")


def test_registers_red_zone_errno_and_dlerror_are_kept(spawn):
    process = state_target(spawn)
    cycle(process.pid, 3)
    expect_intact(process)


def test_a_restartable_sequence_is_aborted(spawn):
    process = ready(spawn(target("rseq")))
    cycle(process.pid, 2)
    expect_intact(process)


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
        assert not hasattr(ctypes.CDLL(f"/proc/{folder}/fd/{copy}"), "heapattach_control")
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


def cycle_until_killed(pid, step):
    """Returns whether heapattach lived to take that many ptrace steps, and so was killed."""
    count = Path("steps").resolve()
    count.write_bytes(struct.pack("i", step))
    shim = target("kill_at_step", "-shared", "-fPIC")
    environment = {**os.environ, "LD_PRELOAD": str(shim), "STEPS_LEFT": str(count),
                   "ASAN_OPTIONS": "verify_asan_link_order=0"}
    if heapattach("--force", "-o", "killed.zst", pid, env=environment, status=None).returncode == 0:
        heapattach("--detach", pid, env=environment, status=None)
    return struct.unpack("i", count.read_bytes())[0] <= 0


def survives_each_kill(start, check, steps):
    for step in steps:
        with start() as process:
            before = descriptors(process.pid)
            killed = cycle_until_killed(process.pid, step)
            cycle(process.pid)
            assert descriptors(process.pid) == before, f"after step {step}"
            check(process)
        if not killed:
            assert step > 50
            return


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
