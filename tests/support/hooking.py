"""What the tests of hooking share: the targets in targets/hooking, recording them, and a reader of raw traces."""

import contextlib
import os
import re
from collections import namedtuple
from pathlib import Path

from borrowing import ready
from harness import compile_target, heapattach, report_json

ALLOCATORS = {"glibc": "", "jemalloc": "libjemalloc.so.2", "tcmalloc": "libtcmalloc_minimal.so.4",
              "mimalloc": "libmimalloc.so.2"}
CALLS = ("malloc free calloc realloc reallocarray posix_memalign aligned_alloc memalign valloc pvalloc new new[] "
         "delete delete[] mallocx rallocx dallocx pool").split()
CUT = 1
TRACE = "trace"

Event = namedtuple("Event", "call size address stack")
Mapping = namedtuple("Mapping", "start end protection path")


def target(name, *flags, **options):
    return compile_target(f"hooking/{name}", *flags, **options)


def library(name, *flags):
    return target(name, "-shared", "-fPIC", *flags)


def start(spawn, *command, preload="", env=(), **options):
    return ready(spawn(*command, env={**os.environ, "LD_PRELOAD": str(preload), **dict(env)}, **options))


@contextlib.contextmanager
def recording(process, *options, status=0):
    attached = heapattach("--force", "-o", TRACE, *options, process.pid)
    try:
        yield attached
    except BaseException:
        heapattach("--detach", process.pid, status=None)
        raise
    heapattach("--detach", process.pid, status=status)


def work(process, **options):
    process.send()
    process.expect("done", **options)


def record(process, *options):
    """The report of one piece of work, of which nothing may be missing."""
    with recording(process, *options):
        work(process)
    report = report_json(TRACE)
    # A sanitizer or an interpreter has memory of its own, which may grow.
    assert all(re.search("process's growth|are estimates", text) for text in report["warnings"]), report["warnings"]
    assert report["complete"] and not report["missed_frees"]
    return report


def sum_at(report, function, *keys):
    """Figures of the stacks that begin in the function."""
    stacks = [stack for stack in report["stacks"] if stack["frames"][0]["function"] == function]
    return tuple(sum(stack[key] for stack in stacks) for key in keys)


def raw_events():
    """A free has the size of its block, or None if that is older. Stacks are innermost first."""
    stacks, sizes, events = [()], {}, []
    for line in Path(TRACE).read_text().splitlines():
        if line[0] not in "t+-":
            continue
        numbers = [int(field, 16) for field in line.split()[1:]]
        if line[0] == "t":
            stacks.append((numbers[0], *stacks[numbers[1]]))
        elif line[0] == "+":
            size, node, address, _, call = numbers[:5]
            sizes[address] = size
            events.append(Event(CALLS[call], size, address, stacks[node]))
        else:
            events.append(Event(CALLS[numbers[2]], sizes.pop(numbers[0], None), numbers[0], None))
    return events


def record_calls(process):
    """The events of one piece of work, such as "+malloc 8" and "-free 8"."""
    record(process, "--raw")
    return [f"{'+' if event.stack else '-'}{event.call} {event.size}" for event in raw_events()]


def mappings(pid):
    rows = [line.split(maxsplit=5) + [""] for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
    return [Mapping(*(int(end, 16) for end in row[0].split("-")), row[1], row[5]) for row in rows]


def library_code(pid):
    (code,) = [range(m.start, m.end) for m in mappings(pid) if "libheapattach" in m.path and "x" in m.protection]
    return code
