"""What the tests of the recording commands share."""

import os
import re
from pathlib import Path

from borrowing import ready
from harness import LIBRARY, compile_target, heapattach, report_json, run

INTERPRETER = "/usr/lib/heaptrack/libexec/heaptrack_interpret"


def program(name, *flags, **options):
    return compile_target(f"recording/{name}", *flags, **options)


def linked(name, *flags):
    return program(name, *flags, f"-L{LIBRARY.parent}", f"-Wl,-rpath={LIBRARY.parent}", "-lheapattach")


def preloading(output):
    return {**os.environ, "LD_PRELOAD": str(LIBRARY), "HEAPATTACH_OUTPUT": str(output)}


def start_service(spawn, *prefix, **options):
    return ready(spawn(*prefix, program("service.c"), **options))


def order(process, *lines):
    for line in lines:
        assert process.ask(line) == "done"


def paths(result):
    return [Path(line) for line in result.stdout.splitlines()]


def attach(pid, *options):
    [trace] = paths(heapattach(*options, pid))
    return trace


def record(service, *lines, options=()):
    """The trace of what the service does for these lines."""
    trace = attach(service.pid, *options)
    order(service, *lines)
    heapattach("--detach", service.pid)
    return trace


def figure(report, function, key="leaked_bytes"):
    """The sum over the stacks in which this function called the allocator."""
    return sum(stack[key] for stack in report["stacks"] if stack["frames"][0]["function"] == function)


def leaked(trace, *arguments):
    """The number of blocks that leak_blocks() left, in a trace that must be complete."""
    report = report_json(trace, *arguments)
    assert report["complete"]
    return figure(report, "leak_blocks", "leaked_allocations")


def lines_of(trace):
    return run("zstd", "-dcf", trace).stdout.splitlines()


def pid_of(trace):
    return int(lines_of(trace)[2].split()[1], 16)


def recorder_of(pid):
    return int(re.search(r"by recorder (\d+)", heapattach("--status", pid).stdout)[1])


def is_recorded(pid):
    return heapattach("--status", pid, status=(0, 3)).returncode == 0


def has_channel(pid):
    return "/memfd:heapattach " in Path(f"/proc/{pid}/maps").read_text(errors="replace")


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True
