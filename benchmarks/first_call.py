"""What a fresh install does from its first call, and whether its kernels are as quick as native ones."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import hornbeam

ROOT = Path(__file__).parents[1]
TABLE = """
import numpy as np
X = np.random.default_rng(0).standard_normal(({rows}, {columns}), np.float32)
y = (X[:, 0] * X[:, 1] + X[:, 2] > 0).astype(np.float32)
"""
FIRST_CALLS = {
    "Import, fit and predict, by estimator": "xgb.XGBClassifier().fit(X, y).predict(X)",
    "The same, by `train`": "xgb.train({}, xgb.DMatrix(X, y), 100).inplace_predict(X)",
    "Import, load 100 trees and answer one row": "xgb.Booster(model_file='model.ubj').inplace_predict(X[:1])",
}
TRAIN = "xgb.train(dict(objective='binary:logistic', nthread=1), xgb.QuantileDMatrix(X, y, nthread=1), 100)"
STEADY_JOBS = {
    "Fit 2,000 x 20": (2_000, 20, TRAIN),
    "Fit 50,000 x 28": (50_000, 28, TRAIN),
    "Predict 50,000 x 28": (50_000, 28, "model.inplace_predict(X)"),
    "SHAP of 2,000 x 20": (2_000, 20, "model.predict(xgb.DMatrix(X), pred_contribs=True)"),
}
BEST_OF_SEVEN = """
import timeit, hornbeam as xgb
model = {train}
print(min(timeit.repeat(lambda: {job}, number=1, repeat=7)))
"""


def run(program, folder, **environment):
    """The seconds that a new process takes, and what it prints."""
    start = time.perf_counter()
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=folder, env=os.environ | environment
    )
    return time.perf_counter() - start, printed


def first_calls(install, folder, turns):
    table = TABLE.format(rows=2_000, columns=20)
    run(f"{table}import xgboost as xgb\n{TRAIN}.save_model('model.ubj')", folder)
    print("| In a new process, with an empty cache | Hornbeam, s | XGBoost, s |\n| --- | ---: | ---: |")
    for name, call in FIRST_CALLS.items():
        seconds = {"hornbeam": [], "xgboost": []}
        for _ in range(turns):
            for library, times in seconds.items():
                with tempfile.TemporaryDirectory() as cache:
                    program = f"{table}import {library} as xgb\n{call}"
                    times.append(run(program, folder, PYTHONPATH=install, HORNBEAM_CACHE_DIR=cache)[0])
        print(
            f"| {name} | {median(seconds['hornbeam']):.2f} | {median(seconds['xgboost']):.2f} |", flush=True
        )


def shipped_beside_native(install, folder, turns):
    source = str(Path(hornbeam.__file__).parents[1])
    print("\n| One thread | Shipped, ms | Native, ms | Ratio |\n| --- | ---: | ---: | ---: |")
    for name, (rows, columns, job) in STEADY_JOBS.items():
        program = TABLE.format(rows=rows, columns=columns) + BEST_OF_SEVEN.format(train=TRAIN, job=job)
        times = [
            [float(run(program, folder, PYTHONPATH=path)[1]) for path in (install, source)]
            for _ in range(turns)
        ]
        shipped, native = (1000 * min(each) for each in zip(*times, strict=True))
        print(f"| {name} | {shipped:.3g} | {native:.3g} | {shipped / native:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--install", type=Path, help="a folder with an installed wheel; by default one is built"
    )
    parser.add_argument("--turns", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        install = str((options.install or Path(folder, "install")).resolve())
        if options.install is None:
            start = time.perf_counter()
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", install, ROOT]
            subprocess.run(pip, check=True)
            print(f"Building and installing took {time.perf_counter() - start:.0f} s.\n")
        first_calls(install, folder, options.turns)
        shipped_beside_native(install, folder, options.turns)


if __name__ == "__main__":
    main()
