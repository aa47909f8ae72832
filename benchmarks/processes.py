"""What only a new process shows: peak memory, and a busy machine."""

import subprocess
import sys

from benchmarks.first_call import TABLE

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


def _run(program, **values):
    """The number that a program prints."""
    return float(subprocess.check_output([sys.executable, "-c", program.format(**values)]) or 0)


def _peak_memory():
    for rows, columns in ((1_000_000, 28), (50_000, 500)):
        shape = {"rows": rows, "columns": columns, "rounds": 10}
        _run(PEAK_MEMORY, library="hornbeam", **shape)  # compiling takes memory too, once
        for kind, peak in PEAKS.items():
            peaks = [_run(f"{PEAK_MEMORY}print({peak})", library=name, **shape) for name in LIBRARIES]
            yield f"Peak memory {kind}, {rows:,} x {columns}, MB", peaks


def _busy_machine():
    def times():
        return [_run(SMALL_FIT, library=name, rows=2000, columns=20, rounds=100) for name in LIBRARIES]

    idle = times()
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        busy = times()
    finally:
        for other in others:
            other.kill()
    yield "Slowdown of 2,000 x 20 beside two busy processes", [b / a for a, b in zip(idle, busy, strict=True)]


def report():
    print("\n### Memory, and a busy machine\n\n| | Hornbeam | XGBoost |\n| --- | ---: | ---: |")
    for measurements in (_peak_memory(), _busy_machine()):
        for name, (own, other) in measurements:
            print(f"| {name} | {own:.3g} | {other:.3g} |", flush=True)
