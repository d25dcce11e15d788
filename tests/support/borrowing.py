"""What the tests of attaching share."""

import contextlib
import ctypes.util
import os
import re
import shutil
import signal
import struct
import tempfile
from pathlib import Path

from harness import COMMAND, compile_target, heapattach, report_json, run, wait_until

NOBODY = 65534
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
IS_ROOT = os.geteuid() == 0
CHILD_STEPS = ["dlopen", "getpwnam", "iconv_open", "backtrace"]


def target(name, *flags, **options):
    return compile_target(f"borrowing/{name}.c", *flags, **options)


def plugin():
    return target("plugin", "-shared", "-fPIC")


def allocator_flags(allocator):
    return ["-Wl,--no-as-needed", f"-l:{ctypes.util.find_library(allocator)}"] if allocator else []


def ready(process):
    process.expect("ready")
    return process


def cycle(pid, times=1, *options, command=(COMMAND,), **how):
    for _ in range(times):
        run(*command, "--force", "-o", "cycle.zst", *options, pid, **how)
        run(*command, "--detach", *options, pid, **how)


def expect_alive(process):
    """For the targets that never read their input."""
    os.kill(process.pid, signal.SIGUSR1)
    process.expect("alive")


def status_field(pid, key):
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith(key + ":"):
            return line.split()[1]
    raise KeyError(key)


def descriptors(pid):
    return sorted(os.listdir(f"/proc/{pid}/fd"))


def footprint(pid):
    """What a refused attach must leave as it was."""
    wait_until(lambda: status_field(pid, "State") in "ST")
    return descriptors(pid), Path(f"/proc/{pid}/maps").read_text(), status_field(pid, "SigBlk")


def refusal(pid, *options, command=(COMMAND,), **how):
    result = run(*command, "--force", "-o", "refused.zst", *options, pid, status=3, **how)
    assert result.stdout == ""
    assert f"cannot attach to {pid}" in result.stderr
    return result.stderr


def record_leak(process, pid=None, *options, command=(COMMAND,), trace="leak.zst"):
    """Records one request to the `confined` target, whose figures and names must be exact."""
    pid = pid or process.pid
    run(*command, "--force", "-o", trace, *options, pid)
    assert process.ask() == "leaked"
    run(*command, "--detach", *options, pid)
    report = report_json(trace)
    assert report["complete"]
    sites = [(stack["leaked_bytes"], stack["frames"][0]["function"]) for stack in report["stacks"]]
    assert sites == [(10000, "leak_blocks")]
    return report["stacks"][0]["frames"]


@contextlib.contextmanager
def public_folder(*files):
    """A folder that every user can use, with copies of these files."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        if IS_ROOT:
            os.chown(folder, NOBODY, NOBODY)
        for file in files:
            shutil.copy(file, folder)
        yield Path(folder)


def wait_until_asleep(pid):
    wait_until(lambda: status_field(pid, "State") == "S")


def state_target(spawn):
    return ready(spawn(target("state", "-lm")))


def expect_intact(process):
    os.kill(process.pid, signal.SIGUSR1)
    process.expect("intact")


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


def cycle_while_forking(spawn, step, times, *flags):
    with ready(spawn(target("forker", *flags), step, plugin())) as process:
        cycle(process.pid, times, "--timeout", "50s")
        expect_alive(process)


def attach_while_executing(spawn, times):
    """The target checks how long each exec takes. One that we hold up lasts for the whole timeout."""
    with ready(spawn(target("executing"))) as process:
        for number in range(times):
            result = heapattach("--force", "-o", f"exec{number}.zst", "--timeout", "20s", process.pid, status=(0, 3))
            if result.returncode:
                assert re.search("executed another program|already being recorded", result.stderr), result.stderr
        assert process.ask() == "alive"


def record_with_fewest_calls_allowed(spawn, program):
    """Allows each call that a refusal names, until there is none. The process lives only if no call went unjudged."""
    number_of = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name
    allowed = ["read", "write"]
    while True:
        numbers = " ".join(str(number_of(name.encode())) for name in allowed)
        with ready(spawn(program, "allow-list", numbers)) as process:
            before = footprint(process.pid)
            result = heapattach("--force", "-o", "allowed.zst", process.pid, status=(0, 3))
            if result.returncode == 0:
                heapattach("--detach", process.pid)
                record_leak(process)
                return
            name = re.search(r"would kill it for calling (\w+)", result.stderr)
            assert name and name[1] not in allowed, result.stderr
            assert footprint(process.pid) == before, f"{name[1]} was not foreseen"
            allowed.append(name[1])
