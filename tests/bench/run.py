"""Measures heapattach beside heaptrack, and prints the tables of docs/performance.md."""

import argparse
import contextlib
import shlex
import shutil
import sys
import tempfile
from typing import Callable

import cost
import footprint
import programs
import reading

SECTIONS: dict[str, Callable[[int], None]] = {
    "synthetic": lambda runs: cost.compare_workloads(programs.synthetic(), runs),
    "real": lambda runs: cost.compare_workloads(programs.real(), runs),
    "modes": lambda runs: cost.compare_modes(programs.synthetic()[0], runs),
    "entries": footprint.show_entries,
    "attaching": footprint.show_attaching,
    "memory": footprint.show_memory,
    "largest": footprint.show_largest,
    "minute": footprint.show_minute,
    "reading": reading.show_reading,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"a workload, or a section: {', '.join(SECTIONS)}")
    parser.add_argument("--runs", type=int, default=5, help="interleaved runs to take the median of (default 5)")
    parser.add_argument("--program", action="append", default=[], metavar="COMMAND",
                        help="measure your own: it prints 'ready', reads a line, works, and prints any line")
    arguments = parser.parse_args()
    if shutil.which("heaptrack_gui"):
        sys.exit("bench: remove heaptrack-gui first, since heaptrack would start it after every run")

    known = {workload.name: workload for workload in programs.synthetic() + programs.real()}
    if unknown := set(arguments.names) - set(known) - set(SECTIONS):
        parser.error(f"unknown: {', '.join(unknown)}; the workloads are {', '.join(known)}")
    workloads = [known[name] for name in arguments.names if name in known]
    workloads += [programs.Workload(command, shlex.split(command), done="") for command in arguments.program]
    with tempfile.TemporaryDirectory(dir=programs.BUILD) as folder, contextlib.chdir(folder):
        if workloads:
            cost.compare_workloads(workloads, arguments.runs)
        for name, show in SECTIONS.items():
            if name in arguments.names or not (arguments.names or workloads):
                print()
                show(arguments.runs)


if __name__ == "__main__":
    main()
