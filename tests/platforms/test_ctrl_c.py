"""Ctrl-C as the system sends it. On Windows that is an event of the console, which no `os.kill` imitates."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PREAMBLE = """
import ctypes, os, signal, sys, threading, time
import numpy as np
import hornbeam as xgb

def press_ctrl_c():
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # a parent may have had it ignored
        assert ctypes.windll.kernel32.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0)
    else:
        os.kill(os.getpid(), signal.SIGINT)
"""

FIT = """
from tests.support.batching import Batches

class PressSoon(xgb.callback.TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        if epoch == 2:
            threading.Timer(0.05, press_ctrl_c).start()

folder = sys.argv[1]
X = np.random.default_rng(0).normal(size=(20_000, 4)).astype(np.float32)
fields = {"data": X, "label": X[:, 0] * X[:, 1]}
data = MATRIX
try:
    xgb.train({}, data, 10**9, callbacks=[PressSoon()])
except KeyboardInterrupt as interrupt:
    rounds = interrupt.booster.num_boosted_rounds()
    assert rounds >= 3
    assert interrupt.booster.save_raw() == xgb.train({}, data, rounds).save_raw()
    print("kept the rounds, with", len(os.listdir(folder)), "folders")
    raise
"""


def run_in_own_console(program, *arguments):
    """Run a program whose Ctrl-C reaches no other process."""
    return subprocess.run(
        [sys.executable, "-c", PREAMBLE + textwrap.dedent(program), *arguments],
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        cwd=Path(__file__).parents[2],  # from where it can import `tests`
        capture_output=True,
        text=True,
        timeout=600,
    )


@pytest.mark.parametrize(
    ("matrix", "folders"),
    [
        ("xgb.DMatrix(**fields)", 0),
        ("xgb.ExtMemQuantileDMatrix(Batches([0, 5000, 20_000], fields, folder))", 1),
    ],
    ids=["in memory", "in pages"],
)
def test_a_fit_keeps_its_finished_rounds_and_leaves_no_pages(matrix, folders, tmp_path):
    result = run_in_own_console(FIT.replace("MATRIX", matrix), tmp_path)
    assert result.stdout.strip() == f"kept the rounds, with {folders} folders", result.stderr
    assert "KeyboardInterrupt" in result.stderr.splitlines()
    assert list(tmp_path.iterdir()) == []


def test_a_tree_in_pages_stops_at_its_next_step():
    """One such tree may take minutes, so Ctrl-C must not wait for its end."""
    result = run_in_own_console("""
        from hornbeam.runtime.callbacks import PythonCallbacks

        steps = []

        def read_page(page):
            steps.append(page)
            if page == 5:
                press_ctrl_c()
            time.sleep(0.02)

        callbacks = PythonCallbacks()
        step = callbacks.as_kernel(read_page)
        try:
            callbacks.run(lambda: [step(page) for page in range(1000)])
        except KeyboardInterrupt:
            print(len(steps))
    """)
    assert result.returncode == 0, result.stderr
    assert 5 < int(result.stdout) < 1000
