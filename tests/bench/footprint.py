"""What a recording costs besides time in the hooks: pauses, memory, idle CPU and disk."""

import json
import re
import statistics
import subprocess
import time
from pathlib import Path

from cost import remove_traces
from programs import HEAPATTACH, Running, Workload, built, churn, hoard, node, quietly

MIB = 1 << 20


def attach(running: Running, *options: str) -> str:
    """Returns the recorder's pid."""
    quietly(HEAPATTACH, "-o", "trace.zst", *options, running.pid)
    return status_field(running, r"recorder (\d+)")


def status_field(running: Running, pattern: str) -> str:
    match = re.search(pattern, quietly(HEAPATTACH, "--status", running.pid))
    assert match
    return match[1]


def finish(running: Running) -> int:
    quietly(HEAPATTACH, "--detach", running.pid)
    running.finish()
    return remove_traces()


def memory(pid: str, key: str = "VmRSS") -> int:
    match = re.search(rf"{key}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert match
    return int(match[1]) * 1024


def cpu_seconds(pid: str) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def row(name: str, figure: str) -> None:
    print(f"| {name} | {figure} |", flush=True)


def time_attaching(workload: Workload) -> tuple[float, float, float]:
    """Milliseconds: the pause, the command, and all of attach, detach and report."""
    running = Running(workload)
    start = time.perf_counter()
    quietly(HEAPATTACH, "-o", "trace.zst", running.pid)
    command = time.perf_counter() - start
    pause = float(status_field(running, r"paused one thread for ([\d.]+) ms"))
    running.work()
    start = time.perf_counter()
    quietly(HEAPATTACH, "--detach", running.pid)
    quietly(HEAPATTACH, "report", "trace.zst")
    rest = time.perf_counter() - start
    running.finish()
    remove_traces()
    return pause, command * 1e3, (command + rest) * 1e3


def read_figures(running: Running) -> list[float]:
    return [float(field) for field in running.await_line("done").split()[1:]]


def longest_gaps() -> list[float]:
    running = Running(Workload("pace", [built("heap.c"), "pace"]))
    running.send("\n")
    time.sleep(0.02)
    quietly(HEAPATTACH, "-o", "trace.zst", running.pid)
    running.send("\n")
    gaps = sorted(read_figures(running))
    finish(running)
    return gaps


def show_attaching(runs: int) -> None:
    print("| Attaching | Median |\n|---|---|")
    for workload in (churn("a small program", 1, 1000), node()):
        pause, command, whole = map(statistics.median, zip(*(time_attaching(workload) for _ in range(runs))))
        row(f"{workload.name}: the borrowed thread's pause", f"{pause:.1f} ms")
        row(f"{workload.name}: the command", f"{command:.0f} ms")
        row(f"{workload.name}: attach, detach and report", f"{whole:.0f} ms")
    other, borrowed = map(statistics.median, zip(*(longest_gaps() for _ in range(runs))))
    row("longest gap that two napping threads see themselves", f"{borrowed:.1f} ms and {other:.1f} ms")


def time_pair(program: str, options: list[str] | None) -> float:
    running = Running(Workload("pairs", [program]))
    if options is not None:
        attach(running, *options)
    running.send("\n")
    (nanoseconds,) = read_figures(running)
    running.finish() if options is None else finish(running)
    return nanoseconds


def show_entries(runs: int) -> None:
    print("| A malloc and a free | Alone | Recording adds | Sampling adds |\n|---|---|---|---|")
    builds = {"glibc, through slots": "", "glibc, through stored pointers": "-DSTORED",
              "jemalloc, through slots": "-ljemalloc", "jemalloc, linked in": "-l:libjemalloc_pic.a -lm"}
    modes: list[list[str] | None] = [None, [], ["--sample", "512k"]]
    for name, flags in builds.items():
        program = built("pairs.c", *flags.split())
        alone, recorded, sampled = (min(time_pair(program, options) for _ in range(runs)) for options in modes)
        row(name, f"{alone:.1f} ns | {recorded - alone:.1f} ns | {sampled - alone:.1f} ns")


def added_to_target(threads: int) -> float:
    sizes = []
    for is_recorded in (False, True):
        running = Running(churn("churn", threads, 8_000_000))
        if is_recorded:
            attach(running)
        running.work()
        sizes.append(memory(running.pid, "VmHWM"))
        finish(running) if is_recorded else running.finish()
    return (sizes[1] - sizes[0]) / MIB


def recorder_peak(workload: Workload, *options: str) -> int:
    running = Running(workload)
    recorder = attach(running, *options)
    running.work()
    quietly(HEAPATTACH, "--mark", "read", running.pid)
    peak = memory(recorder, "VmHWM")
    finish(running)
    return peak


def idle_share() -> float:
    running = Running(churn("idle", 8, 1000))
    recorder = attach(running)
    running.work()
    time.sleep(2)
    before = cpu_seconds(recorder)
    time.sleep(5)
    share = (cpu_seconds(recorder) - before) / 5
    finish(running)
    return share


def show_memory(runs: int) -> None:
    print("| Memory and idle cost | |\n|---|---|")
    for threads in (8, 2000):
        row(f"added to a target with {threads} busy threads", f"{added_to_target(threads):.1f} MiB")
    base = recorder_peak(hoard("few", 1000))
    for blocks in (1_000_000, 7_000_000, 10_000_000):
        row(f"recorder, with {blocks:,} live blocks",
            f"{(recorder_peak(hoard('many', blocks)) - base) / blocks:.0f} bytes a block")
    for events in (10_000_000, 1_000_000_000):
        row(f"recorder, after {events:,} events", f"{recorder_peak(churn('long', 1, events // 2)) / MIB:.0f} MiB")
    row("recorder, while the target is idle", f"{idle_share():.2%} of a core")


def show_largest(runs: int) -> None:
    blocks = 100_000_000
    print(f"| {blocks:,} live blocks | Trace | Longest gap | Longest wait | Recorder |\n|---|---|---|---|---|")
    pair = [Running(hoard("largest", blocks)) for _ in range(2)]
    for running in pair:
        running.send("\n")
    first, second = map(read_figures, pair)
    gap, wait = max(first[0], second[0]), max(first[1], second[1])
    for running in pair:
        running.finish()
    row("two copies, neither recorded", f"| {gap:.1f} ms | {wait:.1f} ms |")
    for loop_count in (0, 2):
        loops = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(loop_count)]
        try:
            running = Running(hoard("largest", blocks))
            recorder = attach(running)
            running.send("\n")
            gap, wait = read_figures(running)
            quietly(HEAPATTACH, "--mark", "read", running.pid)
            peak = memory(recorder, "VmHWM")
            quietly(HEAPATTACH, "--detach", running.pid)
        finally:
            for loop in loops:
                loop.kill()
                loop.wait()
        running.finish()
        report = json.loads(quietly(HEAPATTACH, "report", "--json", "trace.zst"))
        is_whole = report["complete"] and report["totals"]["leaked_allocations"] >= blocks
        remove_traces()
        row(f"beside {loop_count} busy loops",
            f"{'complete' if is_whole else 'INCOMPLETE'} | {gap:.1f} ms | {wait:.1f} ms | "
            f"{peak / blocks:.1f} bytes a block")


def show_minute(runs: int) -> None:
    print("| A minute of churn | Trace |\n|---|---|")
    for options in ("", "--summary", "--sample 512k"):
        running = Running(churn("endless", 1, 10**12))
        running.send("\n")
        quietly(HEAPATTACH, "-o", "trace.zst", "--duration", "60s", *options.split(), running.pid)
        running.process.kill()
        running.process.wait()
        row(options or "default", f"{remove_traces() / 1024:,.0f} KiB")
