"""What the tests of attaching share."""

import contextlib
import os
import shutil
import signal
import tempfile
from pathlib import Path

from harness import COMMAND, compile_target, heapattach, report_json, run, wait_until

NOBODY = 65534
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
IS_ROOT = os.geteuid() == 0


def target(name, *flags, **options):
    return compile_target(f"borrowing/{name}.c", *flags, **options)


def plugin():
    return target("plugin", "-shared", "-fPIC")


def ready(process):
    process.expect("ready")
    return process


def cycle(pid, times=1, *options, **how):
    for _ in range(times):
        heapattach("--force", "-o", "cycle.zst", *options, pid, **how)
        heapattach("--detach", *options, pid, **how)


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
