"""What the tests of hooks at entries share."""

import os
import re
from pathlib import Path

from harness import compile_target, run
from hooking import mappings

PIE, FIXED = ("-fPIE", "-pie"), ("-fno-PIE", "-no-pie")
ARCHIVES = {"jemalloc": ("-l:libjemalloc_pic.a", "-lm", "-lstdc++"),
            "tcmalloc": ("-l:libtcmalloc_minimal.a", "-lm", "-lstdc++")}


def entry_target(name, *flags, **options):
    return compile_target(f"entries/{name}", *flags, **options)


def without_write_execute():
    return entry_target("no_write_execute.c", "-lseccomp")


def changed_code(pid):
    """How many bytes of each file's code differ in the process. The padding at its end may hold spare code."""
    changes = {}
    lines = [line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
    code = [line for line in lines if "x" in line[1] and line[-1].startswith("/")]
    last_ends = {line[-1]: line[0] for line in code}
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for extent, protection, offset, *_, path in code:
            assert "w" not in protection, path
            start, end = (int(address, 16) for address in extent.split("-"))
            size = end - start - 256 * (last_ends[path] == extent)
            with open(path, "rb") as file:
                stored, loaded = os.pread(file.fileno(), size, int(offset, 16)), os.pread(memory.fileno(), size, start)
            if stored != loaded[:len(stored)]:
                changes[path] = changes.get(path, 0) + sum(a != b for a, b in zip(stored, loaded))
    return changes


def pad_pages(pid):
    return sum(m.end - m.start for m in mappings(pid) if "heapattach-pads" in m.path) // 4096


def debug(pid, *functions):
    """Has gdb stop at each function many times. It leaves the process as it found it."""
    commands = [f"break {function}" for function in functions] + ["continue"] * 20 + ["backtrace", "delete", "detach"]
    output = run("gdb", "-q", "-nx", "-batch", "-iex", "set debuginfod enabled off", "-p", pid,
                 *(word for command in commands for word in ("-ex", command))).stdout
    assert len(re.findall(r"Breakpoint [\d.]+, ", output)) == 20 and "SIG" not in output, output
