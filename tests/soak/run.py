"""Attaches and detaches many thousands of times, and runs the other checks of attaching that are too slow for CI."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("--cycles", type=int, default=10_000, help="in all, shared between the targets (%(default)s)")
    parser.add_argument("--sysroot", type=Path, action="append", default=[], metavar="DIR",
                        help="also try the glibc in this sysroot, such as conda-forge's sysroot_linux-64")
    parser.add_argument("--programs", type=Path, action="append", default=[], metavar="DIR",
                        help="also try the redis-server, valkey-server and mongod in DIR, such as conda-forge's")
    arguments, for_pytest = parser.parse_known_args()
    if arguments.cycles < 1:
        parser.error("--cycles must be at least 1")
    os.environ["SOAK_CYCLES"] = str(arguments.cycles)
    os.environ["SOAK_SYSROOTS"] = os.pathsep.join(str(path.resolve()) for path in arguments.sysroot)
    os.environ["SOAK_PROGRAMS"] = os.pathsep.join(str(path.resolve()) for path in arguments.programs)
    checks = sorted(str(path) for path in Path(__file__).resolve().parent.glob("check*.py"))

    # pytest prints what a failed check's commands and targets wrote. Each check's files stay in its folder.
    kept = Path(tempfile.mkdtemp(prefix="heapattach-soak-"))
    command = [sys.executable, "-m", "pytest", "--timeout=0", "-v", "--showlocals", f"--basetemp={kept / 'files'}"]
    print(f"The output goes to {kept / 'output.txt'} too.", flush=True)
    with open(kept / "output.txt", "wb", buffering=0) as log, \
            subprocess.Popen([*command, *checks, *for_pytest], stdout=subprocess.PIPE,
                             stderr=subprocess.STDOUT) as pytest:
        assert pytest.stdout
        # Ctrl-C reaches pytest too, which then reports the failures so far.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        while chunk := os.read(pytest.stdout.fileno(), 65536):
            log.write(chunk)
            os.write(sys.stdout.fileno(), chunk)
    if pytest.returncode == 0:
        shutil.rmtree(kept)
    else:
        print(f"The soak failed. Its output is in {kept / 'output.txt'}, and its files are in {kept / 'files'}.")
    sys.exit(pytest.returncode)


if __name__ == "__main__":
    main()
