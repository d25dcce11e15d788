"""Attaches and detaches many thousands of times, and runs the other checks of attaching that are too slow for CI."""

import argparse
import os
import sys
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("--cycles", type=int, default=10_000, help="in all, shared between the targets (%(default)s)")
    parser.add_argument("--sysroot", type=Path, action="append", default=[], metavar="DIR",
                        help="also try the glibc in this sysroot, such as conda-forge's sysroot_linux-64")
    arguments, for_pytest = parser.parse_known_args()
    if arguments.cycles < 1:
        parser.error("--cycles must be at least 1")
    os.environ["SOAK_CYCLES"] = str(arguments.cycles)
    os.environ["SOAK_SYSROOTS"] = os.pathsep.join(str(path.resolve()) for path in arguments.sysroot)
    tests = Path(__file__).resolve().with_name("checks.py")
    os.execv(sys.executable, [sys.executable, "-m", "pytest", "--timeout=0", "-v", str(tests), *for_pytest])


if __name__ == "__main__":
    main()
