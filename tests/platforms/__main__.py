"""Test a built wheel under emulation: it must give the bytes of x86-64 Linux, and pass some of the tests."""

import argparse
import sys
from pathlib import Path

from tests.platforms.systems import CHECKOUT, FOLDERS, Arm, Linux, Windows

SYSTEMS = {"arm": Arm, "windows": Windows}
SAME_BYTES = ("-m", "tests.platforms.same_bytes")
# Those that meet the system, by its files, threads or signals. All of them would take too long.
DEFAULT_TESTS = [
    "tests/platforms",
    "tests/model/test_writing_files.py",
    "tests/storage",
]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.platforms", description=__doc__)
    parser.add_argument("--wheels", type=Path, default=CHECKOUT / "dist", help="the folder of the wheels")
    parser.add_argument("system", choices=SYSTEMS)
    parser.add_argument("tests", nargs=argparse.REMAINDER, help="arguments for pytest, which then runs alone")
    options = parser.parse_args()

    system = SYSTEMS[options.system]()
    system.install(options.wheels.resolve())
    if not options.tests and (status := compare_bytes(system, options.wheels.resolve())):
        return status
    return system.python("-m", "pytest", "-q", "-p", "no:cacheprovider", *options.tests or DEFAULT_TESTS)


def compare_bytes(system, wheels):
    linux = Linux()
    linux.install(wheels)
    recorded = FOLDERS / f"recorded-for-{system.name}"
    if status := linux.python(*SAME_BYTES, "record", recorded):
        return status
    return system.python(*SAME_BYTES, "compare", system.path(recorded))


sys.exit(main())
