"""Running cases in a new process, since bounds checks and the processor are fixed for the life of one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import hornbeam

IMPORT_PATH = [Path(hornbeam.__file__).parents[1], Path(__file__).parents[2]]


def run_cases(*arguments, **environment):
    """Run `python -m tests.fuzz`, and fail the test unless it succeeds."""
    result = subprocess.run(
        [sys.executable, "-m", "tests.fuzz", *map(str, arguments)],
        env=os.environ | environment | {"PYTHONPATH": os.pathsep.join(map(str, IMPORT_PATH))},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        settings = " ".join(f"{name}={value}" for name, value in environment.items())
        # Of the lines that show progress, only the last matters: it names what crashed.
        progress, _, problems = result.stdout.partition("\n\n")
        last_lines = problems or progress.strip().rpartition("\n")[2]
        advice = f"To rerun a case, put {settings} before `make fuzz`." if settings else ""
        pytest.fail(
            f"{result.stderr}\n{last_lines}\nThe status was {result.returncode}. {advice}", pytrace=False
        )
