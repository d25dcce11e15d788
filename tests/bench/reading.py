"""How quickly each command reads a trace, and in how much memory, beside heaptrack_print on the same file."""

import statistics
import subprocess
import time
from pathlib import Path

from cost import ATTACH, record, remove_traces
from programs import HEAPATTACH, churn, real

COMMANDS = {
    "heaptrack_print": ["heaptrack_print", "trace.zst"],
    "report": [HEAPATTACH, "report", "trace.zst"],
    "report --json": [HEAPATTACH, "report", "--json", "trace.zst"],
    "report --html": [HEAPATTACH, "report", "--force", "--html", "trace.html", "trace.zst"],
    "check": [HEAPATTACH, "check", "--max-growth", "1T", "trace.zst"],
    "diff": [HEAPATTACH, "diff", "trace.zst", "trace.zst"],
    "export pprof": [HEAPATTACH, "export", "--force", "--format", "pprof", "-o", "trace.pb.gz", "trace.zst"],
}


def seconds_and_mib(command: list[str]) -> tuple[float, float]:
    start = time.perf_counter()
    subprocess.run(["/usr/bin/time", "-f", "%M", "-o", "trace.memory", *command], check=True, capture_output=True)
    return time.perf_counter() - start, int(Path("trace.memory").read_text()) / 1024


def show_reading(runs: int) -> None:
    inputs = [churn("churn, 20,000 events", 1, 10_000), churn("churn, 20 million events", 1, 10_000_000),
              *(workload for workload in real() if workload.name in ("c++", "python", "compiler"))]
    print("| Trace of | " + " | ".join(COMMANDS) + " |\n" + "|---" * (len(COMMANDS) + 1) + "|")
    for workload in inputs:
        record(workload, ATTACH)
        rounds = [[seconds_and_mib(command) for command in COMMANDS.values()] for _ in range(runs)]
        medians = [map(statistics.median, zip(*taken)) for taken in zip(*rounds)]
        cells = " | ".join(f"{seconds:.2f} s, {mib:.0f} MiB" for seconds, mib in medians)
        print(f"| {workload.name} | {cells} |", flush=True)
        remove_traces()
