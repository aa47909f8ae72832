"""What only a new process shows: the first run, start-up, peak memory, and a busy machine."""

import os
import subprocess
import sys
import tempfile
import time
from statistics import median

TABLE = """
import numpy as np
X = np.random.default_rng(0).standard_normal(({rows}, {columns}), np.float32)
y = (X[:, 0] * X[:, 1] + X[:, 2] > 0).astype(np.float32)
"""
TINY_JOB = TABLE + "import {library} as xgb\nxgb.XGBClassifier(n_estimators=10).fit(X, y).predict(X)"
TRAINING = """
import re, time, {library} as xgb
def fit(X, y):
    start = time.perf_counter()
    xgb.train(dict(objective="binary:logistic", nthread=2), xgb.QuantileDMatrix(X, y, nthread=2), {rounds})
    return time.perf_counter() - start
def megabytes(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
"""
PEAK_MEMORY = TRAINING + TABLE + "fit(X[:5000], y[:5000])\nbefore = megabytes('VmRSS')\nfit(X, y)\n"
PEAKS = {"of the process": "megabytes('VmHWM')", "that training adds": "megabytes('VmHWM') - before"}
SMALL_FIT = TRAINING + TABLE + "print(sorted(fit(X, y) for _ in range(9))[4])"
LIBRARIES = ("hornbeam", "xgboost")


def _run(program, environment=None, **values):
    """The seconds that a program takes, and the number that it prints."""
    start = time.perf_counter()
    command = [sys.executable, "-c", program.format(**values)]
    printed = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    return time.perf_counter() - start, float(printed or 0)


def _start_up():
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"HORNBEAM_CACHE_DIR": cache}
        turns = [
            [_run(TINY_JOB, environment, library=name, rows=200, columns=5)[0] for name in LIBRARIES]
            for _ in range(6)
        ]
    yield "First run: import, fit and predict, seconds", turns[0]
    yield "The same in a later process, seconds", [median(times) for times in zip(*turns[1:], strict=True)]


def _peak_memory():
    for rows, columns in ((1_000_000, 28), (50_000, 500)):
        shape = {"rows": rows, "columns": columns, "rounds": 10}
        _run(PEAK_MEMORY, library="hornbeam", **shape)  # compiling takes memory too, once
        for kind, peak in PEAKS.items():
            peaks = [_run(f"{PEAK_MEMORY}print({peak})", library=name, **shape)[1] for name in LIBRARIES]
            yield f"Peak memory {kind}, {rows:,} x {columns}, MB", peaks


def _busy_machine():
    def times():
        return [_run(SMALL_FIT, library=name, rows=2000, columns=20, rounds=100)[1] for name in LIBRARIES]

    idle = times()
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        busy = times()
    finally:
        for other in others:
            other.kill()
    yield "Slowdown of 2,000 x 20 beside two busy processes", [b / a for a, b in zip(idle, busy, strict=True)]


def report():
    print("\n### New processes\n\n| | Hornbeam | XGBoost |\n| --- | ---: | ---: |")
    for measurements in (_start_up(), _peak_memory(), _busy_machine()):
        for name, (own, other) in measurements:
            print(f"| {name} | {own:.3g} | {other:.3g} |", flush=True)
