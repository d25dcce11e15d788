"""What the end-to-end tests share: the command, target programs, and talking to them."""

import fcntl
import hashlib
import json
import os
import select
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("HEAPATTACH_BUILD", ROOT / "build")).resolve()
COMMAND = BUILD / "heapattach"
LIBRARY = BUILD / "libheapattach.so"
TARGETS = ROOT / "tests" / "targets"
TIMEOUT = 60


def run(*command, status=0, **options):
    """Runs a program to its end. `status` is the one expected, a tuple of them, or None for any."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    if options.setdefault("text", True):
        options.setdefault("errors", "surrogateescape")
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": TIMEOUT, **options}
    result = subprocess.run(_words(command), **options)
    if status is not None:
        expected = status if isinstance(status, tuple) else (status,)
        assert result.returncode in expected, f"{result.args} gave {result.returncode}, not {status}:\n{result.stderr}"
    return result


def heapattach(*arguments, status=0, **options):
    return run(COMMAND, *arguments, status=status, **options)


def report_json(trace, *arguments):
    """The report of a trace, with every stack unless the arguments hold a --top."""
    return json.loads(heapattach("report", "--json", "--top", "0", *arguments, trace).stdout)


def compile_target(name, *flags, compiler=None):
    """Builds tests/targets/NAME, once for each set of flags. The result is shared: copy it before changing it."""
    source = TARGETS / name
    compiler = compiler or ("g++" if source.suffix == ".cpp" else "gcc")
    command = _words([compiler, "-O2", "-g", "-fomit-frame-pointer", "-pthread", "-D_GNU_SOURCE",
                      f"-I{ROOT}", f"-I{ROOT / 'include'}", source, *flags])
    key = hashlib.sha256(repr(command).encode())
    extra_inputs = [Path(flag) for flag in flags if os.path.isfile(flag)]
    for path in [source, *extra_inputs, *sorted(TARGETS.rglob("*.h")), *sorted(ROOT.glob("include/*.h"))]:
        key.update(path.read_bytes())
    folder = BUILD / "tests" / "targets" / key.hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / (source.stem + (".so" if "-shared" in flags else ""))
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "built").exists():
            run(*command, "-o", program)
            (folder / "built").touch()
    return program


class Target:
    """A child process that is driven by lines on its standard input and output. The `spawn` fixture makes these."""

    def __init__(self, *command, **options):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0, **options}
        self.process = subprocess.Popen(_words(command), **options)
        self.pid = self.process.pid
        self._unread = b""

    def send(self, line=""):
        self.process.stdin.write(f"{line}\n".encode())

    def read_line(self, timeout=TIMEOUT):
        deadline = time.monotonic() + timeout
        output = select.poll()
        output.register(self.process.stdout, select.POLLIN)
        while b"\n" not in self._unread:
            assert output.poll(max(deadline - time.monotonic(), 0) * 1000), f"process {self.pid} does not answer"
            chunk = os.read(self.process.stdout.fileno(), 65536)
            assert chunk, f"process {self.pid} ended with status {self.wait()} after {self._unread!r}"
            self._unread += chunk
        line, self._unread = self._unread.split(b"\n", 1)
        return line.decode(errors="surrogateescape")

    def expect(self, expected, timeout=TIMEOUT):
        line = self.read_line(timeout)
        assert line == expected, f"process {self.pid} said {line!r}, not {expected!r}"

    def ask(self, line=""):
        """Sends a line and returns the one that answers it."""
        self.send(line)
        return self.read_line()

    def wait(self, timeout=TIMEOUT):
        return self.process.wait(timeout)

    def finish(self):
        """Closes the process's input and returns its exit status."""
        self.process.stdin.close()
        return self.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self.process:
            self.process.kill()


def wait_until(condition, timeout=TIMEOUT):
    """Polls for a state that no pipe announces, and returns the condition's first true result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.005)
    return result


def _words(command):
    return [word if isinstance(word, bytes) else str(word) for word in command]
