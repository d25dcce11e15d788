"""The programs that are measured, and how to drive them."""

import os
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

HERE = Path(__file__).resolve().parent
SOURCES = HERE / "workloads"
BUILD = Path(os.environ.get("HEAPATTACH_BUILD", HERE.parents[1] / "build")).resolve()
HEAPATTACH = str(BUILD / "heapattach")
LIBRARY = str(BUILD / "libheapattach.so")


@dataclass
class Workload:
    """A program that is idle once it has printed `ready`, and has done its work when it prints `done`."""

    name: str
    command: list[str]
    pairs: int = 0  # Of malloc and free, where the cost is given for one.
    environment: dict[str, str] = field(default_factory=dict)
    prelude: str = ""  # Sent first, to make it print `ready`.
    ready: str = "ready"
    work: str = "\n"
    ends_input: bool = False
    done: str = "done"
    client: list[str] = field(default_factory=list)  # For a server: run in place of sending `work`.
    farewell: list[str] = field(default_factory=list)


def quietly(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        raise RuntimeError(f"{' '.join(command)} ended with status {result.returncode}:\n{result.stderr}")
    return result.stdout


def built(source: str, *flags: str) -> str:
    program = BUILD / "bench" / "".join([Path(source).stem, *flags])
    if not program.exists() or program.stat().st_mtime < (SOURCES / source).stat().st_mtime:
        program.parent.mkdir(exist_ok=True)
        compiler = "g++" if source.endswith(".cpp") else "gcc"
        quietly(compiler, "-O2", "-g", "-pthread", str(SOURCES / source), *flags, "-o", str(program))
    return str(program)


def churn(name: str, threads: int, pairs: int, depth: int = 20, branchings: int = 4) -> Workload:
    arguments = map(str, (threads, pairs // threads, depth, branchings))
    return Workload(name, [built("heap.c"), "churn", *arguments], pairs=pairs)


def hoard(name: str, blocks: int) -> Workload:
    return Workload(name, [built("heap.c"), "hoard", str(blocks)], pairs=blocks)


def synthetic() -> list[Workload]:
    return [
        churn("churn", 1, 2_000_000),
        churn("churn-2-threads", 2, 2_000_000),
        churn("churn-8-threads", 8, 2_000_000),
        churn("churn-64-threads", 64, 2_000_000),
        churn("churn-200-deep", 1, 1_000_000, depth=200),
        churn("million-stacks", 1, 2_000_000, branchings=10),
        hoard("10m-live-blocks", 10_000_000),
    ]


def redis() -> Workload:
    socket = ["-s", "redis.sock"]
    return Workload(
        "redis", ["redis-server", "--port", "0", "--unixsocket", "redis.sock", "--save", ""],
        ready="eady to accept connections",
        client=["redis-benchmark", *socket, "-q", "-n", "150000", "-P", "16", "-r", "100000", "-t",
                "set,get,lpush,lpop,hset,zadd"],
        farewell=["redis-cli", *socket, "shutdown", "nosave"])


def node() -> Workload:
    return Workload("node", ["node", str(SOURCES / "buffers.js")])


def real() -> list[Workload]:
    compiler = quietly("g++", "-print-prog-name=cc1plus").strip()
    java_source = str(SOURCES / "Compile.java")
    return [
        Workload("c++", [built("containers.cpp")]),
        Workload("python", ["/usr/bin/python3", str(SOURCES / "documents.py")], environment={"PYTHONMALLOC": "malloc"}),
        Workload("perl", ["perl", str(SOURCES / "words.pl")]),
        Workload("sqlite3", ["sqlite3", ":memory:"], prelude=".print ready\n",
                 work=(SOURCES / "orders.sql").read_text()),
        node(),
        redis(),
        Workload("compiler", [compiler, "-fpreprocessed", "-quiet", "-O2", "-o", "-"], ready="", ends_input=True,
                 work=quietly("g++", "-E", str(SOURCES / "containers.cpp")), done="GNU-stack"),
        Workload("jvm", ["java", java_source, java_source]),
    ]


class Running:
    """A workload that has been started, perhaps by a wrapper, and is ready to work."""

    def __init__(self, workload: Workload, wrapper: list[str] | None = None, environment: dict[str, str] | None = None):
        self.workload = workload
        self.process = subprocess.Popen(
            (wrapper or []) + workload.command, env=os.environ | workload.environment | (environment or {}),
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, errors="replace")
        assert self.process.stdin and self.process.stdout
        self.input: IO[str] = self.process.stdin
        self.output: IO[str] = self.process.stdout
        self.pid = str(self.process.pid)
        self.send(workload.prelude)
        if workload.ready:
            self.await_line(workload.ready)
        else:
            time.sleep(0.5)

    def send(self, text: str) -> None:
        self.input.write(text)
        self.input.flush()

    def await_line(self, part: str) -> str:
        for line in self.output:
            if part in line:
                return line
        raise RuntimeError(f"{self.workload.name} ended before it printed {part!r}")

    def work(self) -> float:
        """Returns the seconds that it took."""
        start = time.perf_counter()
        if self.workload.client:
            quietly(*self.workload.client)
        else:
            self.send(self.workload.work)
            if self.workload.ends_input:
                self.input.close()
            self.await_line(self.workload.done)
        return time.perf_counter() - start

    def finish(self) -> None:
        if self.workload.farewell:
            quietly(*self.workload.farewell)
        self.input.close()
        self.output.read()
        if self.process.wait() != 0:
            raise RuntimeError(f"{self.workload.name} ended with status {self.process.returncode}")
