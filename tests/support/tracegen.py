"""Writes made-up recordings in each trace format, and works out their figures in the plainest way."""

import collections
import dataclasses
from pathlib import Path

import pytest

from harness import ROOT

FIGURES = ("allocations", "allocated_bytes", "temporary", "peak_bytes", "leaked_allocations", "leaked_bytes",
           "growth_bytes")


def foreign_trace(name):
    """One of the traces from heaptrack's own tests, which lie beside some checkouts."""
    path = ROOT.parent / "shared" / "traces" / name
    if not path.exists():
        pytest.skip(f"{path} is absent")
    return path


def figures(entry):
    return {key: entry[key] for key in FIGURES}


def functions(entry):
    return tuple(frame["function"] for frame in entry["frames"])


def by_function(report):
    return {entry["frames"][0]["function"]: entry for entry in report["stacks"]}


def escape(text):
    raw = text if isinstance(text, bytes) else text.encode()
    return "".join(chr(byte) if 32 <= byte < 127 and byte != 92 else f"\\x{byte:02x}" for byte in raw)


@dataclasses.dataclass(eq=False)
class Block:
    stack: tuple
    size: int
    thread: str
    tick: int
    ms: int
    weight: int = 1
    temporary: bool = False
    missed: bool = False


class Recording:
    """A stack is a tuple of function names, innermost first, or a string of them with spaces between."""

    def __init__(self, command="service", header=(), line_shift=0):
        self.command, self.header, self.line_shift = command, list(header), line_shift
        self.events = []
        self.ticks = self.ms = 0
        self._latest = {}

    def allocate(self, stack, size, thread="main", weight=1):
        stack = tuple(stack.split()) if isinstance(stack, str) else stack
        block = self._latest[thread] = Block(stack, size, thread, self.ticks, self.ms, weight)
        self.events.append(("+", block))
        return block

    def free(self, block, missed=False):
        block.temporary = self._latest[block.thread] is block and not missed
        block.missed = missed
        self.events.append(("-", block))

    def tick(self, ms=10):
        self.ticks += 1
        self.ms += ms
        self.events.append(("c", self.ms))

    def mark(self, label):
        self.tick(0)
        self.events.append(("#K", label))

    def line(self, text):
        self.events.append(("line", text))

    def text(self, kind="profile", end="detached"):
        return "".join(f"{line}\n" for line in _Writer(self, kind).lines(end))

    def save(self, path="trace", kind="profile", end="detached"):
        Path(path).write_text(self.text(kind, end))
        return str(path)

    def expected(self, since=None, until=None, min_age=0, keep=lambda block: True):
        """Each stack's figures. `since` and `until` are milliseconds or labels."""
        def find(boundary, first):
            for position, (what, value) in list(enumerate(self.events))[first:]:
                if what == "#K" and value == boundary:
                    return position + 1, next(ms for kind, ms in self.events[position::-1] if kind == "c")
                if what == "c" and isinstance(boundary, int) and value >= boundary:
                    return position + 1, boundary
            return len(self.events), self.ms

        start = find(since, 0)[0] if since else 0
        end, end_ms = find(until, start) if until else (len(self.events), self.ms)
        stacks = collections.defaultdict(lambda: dict.fromkeys(FIGURES, 0))
        live, born = set(), set()

        def replay(events):
            for what, block in events:
                if what in "+-" and keep(block):
                    (live.add if what == "+" else live.remove)(block)
                    yield what, block

        collections.deque(replay(self.events[:start]), 0)
        at_start = at_peak = set(live)
        for what, block in replay(self.events[start:end]):
            if what == "+":
                born.add(block)
                stacks[block.stack]["allocations"] += 1
                stacks[block.stack]["allocated_bytes"] += block.size
            elif block in born and block.temporary:
                stacks[block.stack]["temporary"] += 1
            if sum(one.size for one in live) > sum(one.size for one in at_peak):
                at_peak = set(live)
        shares = ((at_peak, "peak_bytes", 1), (live, "growth_bytes", 1), (at_start, "growth_bytes", -1))
        for blocks, key, sign in shares:
            for block in blocks:
                stacks[block.stack][key] += sign * block.size
        for block in live & born:
            if end_ms - block.ms >= min_age:
                stacks[block.stack]["leaked_allocations"] += 1
                stacks[block.stack]["leaked_bytes"] += block.size
        return {stack: values for stack, values in stacks.items() if any(values.values())}


class _Writer:
    """The kinds are profile, summary, raw and heaptrack. A raw trace's functions become addresses with no names."""

    def __init__(self, recording, kind):
        self.recording, self.kind = recording, kind
        self.out, self.batch = [], []
        self.numbers = collections.defaultdict(dict)
        self.tick = 0

    def define(self, table, key, line, first=1):
        numbers = self.numbers[table]
        if key not in numbers:
            self.out.append(line())
            numbers[key] = len(numbers) + first
        return f"{numbers[key]:x}"

    def string(self, text):
        return self.define("s", text, lambda: f"s {len(escape(text)):x} {escape(text)}")

    def address(self, function):
        ip = raw_address(function)
        if self.kind == "raw":
            return f"{ip:x}"
        shift = self.recording.line_shift
        return self.define("i", function, lambda: f"i {ip + shift:x} {self.string('/bin/service')} "
                           f"{self.string(function)} {self.string('/src/service.c')} {10 + shift:x}")

    def node(self, stack):
        if not stack:
            return "0"
        return self.define("t", stack, lambda: f"t {self.address(stack[0])} {self.node(stack[1:])}")

    def thread(self, name):
        tid = f"{len(self.numbers['T']) + 1:x} " if self.kind == "raw" else ""
        return self.define("T", name, lambda: f"#T {tid}{escape(name)}")

    def kind_of(self, block):
        line = f"a {block.size * block.weight:x} {self.node(block.stack)}"
        if self.kind != "heaptrack":
            line += f" {self.thread(block.thread)}" + (f" {block.size:x} {block.weight:x}" if block.weight > 1 else "")
        return self.define("a", line, lambda: line, first=0)

    def event(self, what, block):
        if self.kind == "summary":
            self.batch.append((what, block))
        elif self.kind == "raw":
            address = f"{16 * self.numbers['block'].setdefault(block, len(self.numbers['block']) + 1):x}"
            start = f"+ {block.size:x} {self.node(block.stack)} {address}" if what == "+" else f"- {address}"
            self.out.append(f"{start} 5 {int(what == '-')} {self.thread(block.thread)} 0")
        elif what == "+" or self.kind == "heaptrack":
            self.out.append(f"{what} {self.kind_of(block)}")
        else:
            self.out.append(f"- {self.kind_of(block)} {self.tick - block.tick:x} {block.temporary + 2 * block.missed}")

    def flush(self):
        levels = [0]
        for what, block in self.batch:
            levels.append(levels[-1] + (block.size if what == "+" else -block.size))
        split = levels.index(max(levels))
        for part in filter(None, (self.batch[:split], self.batch[split:])):
            sums = collections.defaultdict(lambda: [0] * 6)
            for what, block in part:
                key = f"{self.node(block.stack)} {self.thread(block.thread)} {self.tick - block.tick:x}"
                change = (1, block.size, 0, 0, 0, 0) if what == "+" else (0, 0, 1, block.size, block.temporary,
                                                                          block.missed)
                sums[key] = [old + new for old, new in zip(sums[key], change)]
            self.out += [f"#d {key} " + " ".join(f"{n:x}" for n in values) for key, values in sums.items()] + ["#b"]
        self.batch = []

    def lines(self, end):
        ours = self.kind != "heaptrack"
        self.out = ["v 10400 3", *([f"#H 1 {self.kind}", "#P 4d2 18b00000000 service"] if ours else []),
                    f"X {escape(self.recording.command)}", "I 1000 10000", *self.recording.header]
        for what, value in self.recording.events:
            if what in "+-":
                self.event(what, value)
                continue
            self.flush()
            self.tick += what == "c"
            self.out.append(f"c {value:x}" if what == "c" else f"#K {escape(value)}" if what == "#K" else value)
        self.flush()
        if end:
            self.out.append(f"#E {end}" if ours else f"# strings: 0\n# ips: {len(self.numbers['i'])}")
        return self.out


def raw_address(function):
    raw = function if isinstance(function, bytes) else function.encode()
    return 0x1000 + int.from_bytes(raw[:5], "big")


def small_recording(**options):
    """Leaks 300 bytes from `keep` after the mark `warm`, 1000 from `start` before it, and peaks at 1800."""
    recording = Recording(**options)
    recording.allocate("start main", 1000)
    recording.tick()
    recording.mark("warm")
    for _ in range(3):
        recording.allocate("keep serve main", 100, thread="worker")
        recording.free(recording.allocate("parse serve main", 500, thread="worker"))
        recording.tick()
    return recording
