"""What each way of recording adds to a workload's own time, and how large its trace is."""

import math
import os
import random
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path

from programs import HEAPATTACH, LIBRARY, Running, Workload, quietly

# heaptrack's interpreter can take all the memory there is.
HEAPTRACK = ["sh", "-c", 'ulimit -d 12000000; exec heaptrack "$@"', "sh"]


@dataclass
class Mode:
    name: str
    wrapper: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    attach: list[str] | None = None


ALONE = Mode("alone")
PEERS = [Mode("heaptrack", [*HEAPTRACK, "-o", "trace"]), Mode("heaptrack --raw", [*HEAPTRACK, "--raw", "-o", "trace"])]
ATTACH = Mode("attach", attach=[])
SAMPLE = Mode("--sample 512k", attach=["--sample", "512k"])
OTHERS = [
    Mode("run", [HEAPATTACH, "run", "-o", "trace.zst", "--"]),
    Mode("--summary", attach=["--summary"]),
    Mode("--mmap", attach=["--mmap"]),
    Mode("--on-full drop", attach=["--on-full", "drop"]),
    Mode("--raw", attach=["--raw"]),
    Mode("LD_PRELOAD", environment={"LD_PRELOAD": LIBRARY, "HEAPATTACH_OUTPUT": "trace.raw"}),
    Mode("C API", environment={"HEAP_LIBRARY": LIBRARY, "HEAP_TRACE": "trace.raw"}),
]


@dataclass
class Sample:
    seconds: float
    finishing: float  # From the end of the work until the trace is complete.
    trace_size: float


def remove_traces() -> int:
    traces = list(Path().glob("trace*"))
    size = sum(trace.stat().st_size for trace in traces)
    for trace in traces:
        trace.unlink()
    return size


def record(workload: Workload, mode: Mode) -> tuple[float, float]:
    running = Running(workload, mode.wrapper, mode.environment)
    if mode.attach is not None:
        quietly(HEAPATTACH, "-o", "trace.zst", *mode.attach, running.pid)
    seconds = running.work()
    start = time.perf_counter()
    running.finish()
    if mode.attach is not None:
        # This fails for an incomplete trace, so no figure comes from a recording that gave up.
        quietly(HEAPATTACH, "--detach", running.pid)
    return seconds, time.perf_counter() - start


def measure(workload: Workload, modes: list[Mode], runs: int) -> dict[str, Sample]:
    """The medians of interleaved runs. One in which heaptrack fails counts as endless."""
    samples: dict[str, list[Sample]] = {mode.name: [] for mode in modes}
    order = random.Random(0)
    for _ in range(runs):
        # A run pays for the files of the one before it, so no mode always follows the same other.
        for mode in order.sample(modes, len(modes)):
            os.sync()
            try:
                samples[mode.name].append(Sample(*record(workload, mode), remove_traces()))
            except RuntimeError:
                if mode not in PEERS:
                    raise
                remove_traces()
                samples[mode.name].append(Sample(math.inf, math.inf, math.inf))
    return {name: Sample(statistics.median(s.seconds for s in taken), statistics.median(s.finishing for s in taken),
                         statistics.median(s.trace_size for s in taken)) for name, taken in samples.items()}


def amount(workload: Workload, seconds: float) -> str:
    return f"{seconds * 1e9 / workload.pairs:.1f} ns" if workload.pairs else f"{seconds * 1e3:.0f} ms"


def ratio(theirs: float, ours: float) -> str:
    return f"{theirs / ours:.1f}x" if min(ours, theirs) > 0 else "lost in noise"


def compare_workloads(workloads: list[Workload], runs: int) -> None:
    print("| Workload | Alone | heaptrack adds | heapattach adds | Ratio | Sampling adds"
          " | Trace size against heaptrack's | Finishing: heaptrack, heapattach |\n" + "|---" * 8 + "|")
    for workload in workloads:
        taken = measure(workload, [ALONE, *PEERS, ATTACH, SAMPLE], runs)
        alone, ours, peer = taken[ALONE.name].seconds, taken[ATTACH.name], taken[PEERS[0].name]
        theirs = min(taken[mode.name].seconds for mode in PEERS) - alone
        size = f"{ours.trace_size / peer.trace_size:.2f}x" if peer.trace_size < math.inf else "heaptrack failed"
        sampling = taken[SAMPLE.name].seconds - alone
        print(f"| {workload.name} | {amount(workload, alone)} | {amount(workload, theirs)}"
              f" | {amount(workload, ours.seconds - alone)} | {ratio(theirs, ours.seconds - alone)}"
              f" | {amount(workload, sampling) if workload.pairs else f'{sampling / alone:.1%}'}"
              f" | {size} | {peer.finishing:.2f} s, {ours.finishing:.2f} s |",
              flush=True)


def compare_modes(workload: Workload, runs: int) -> None:
    modes = [*PEERS, ATTACH, *OTHERS, SAMPLE]
    taken = measure(workload, [ALONE, *modes], runs)
    added = {mode.name: taken[mode.name].seconds - taken[ALONE.name].seconds for mode in modes}
    print(f"| Way of recording {workload.name} | Adds | Against heaptrack --raw | Trace |\n|---|---|---|---|")
    for name, seconds in added.items():
        print(f"| {name} | {amount(workload, seconds)} | {ratio(added[PEERS[1].name], seconds)}"
              f" | {taken[name].trace_size / 1024:,.0f} KiB |", flush=True)
