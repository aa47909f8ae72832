"""`python -m benchmarks.command_line`: from a CSV file to a saved model, as whole processes."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import xgboost
from sklearn.metrics import log_loss

ROUNDS, TEST_ROWS = 100, 50_000
PEER = """
import sys, pandas, xgboost
data, model, rounds, threads = sys.argv[1:]
X = pandas.read_csv(data)
y = X.pop("label")
X = X.astype({name: "category" for name in X.select_dtypes(exclude="number")})
matrix = xgboost.QuantileDMatrix(X, y, enable_categorical=True, nthread=int(threads))
params = {"objective": "binary:logistic", "nthread": int(threads)}
xgboost.train(params, matrix, int(rounds)).save_model(model)
"""
TABLES = {"28 numbers": (28, 0), "12 numbers, 6 categories": (12, 6)}


def make_table(rows, numbers, categories):
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, numbers)).round(4)
    frame = pd.DataFrame(X, columns=[f"x{column}" for column in range(numbers)])
    margin = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3:] @ random.normal(0, 0.3, numbers - 3)
    for column in range(categories):
        levels = 3 * 2**column
        codes = random.integers(levels, size=rows)
        frame[f"c{column}"] = pd.Categorical.from_codes(codes, [f"level-{at:03}" for at in range(levels)])
        margin += random.normal(0, 0.5, levels)[codes]
    return frame.assign(label=(margin + random.logistic(size=rows) > 0).astype(int))


def commands(data, folder, threads):
    own = ["-m", "hornbeam.cli", "train", data, "--target", "label", "--rounds", ROUNDS, "--nthread", threads]
    return {
        "hornbeam": [*own, "--no-holdout", "--model", folder / "hornbeam.json"],
        "xgboost": ["-c", PEER, data, folder / "xgboost.json", ROUNDS, threads],
    }


def seconds(arguments):
    """On the clock, and of the processors."""
    start = np.array([time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])])
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # an installed package has its bytecode
    subprocess.run(
        [sys.executable, *map(str, arguments)], env=environment, check=True, stdout=subprocess.DEVNULL
    )
    return [time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])] - start


def measure(folder, shape, options):
    table, data = make_table(options.rows + TEST_ROWS, *shape), folder / "data.csv"
    table[: options.rows].to_csv(data, index=False)
    runs = commands(data, folder, options.threads)
    seconds(runs["hornbeam"])  # compiles, once for the machine
    turns = [[seconds(arguments) for arguments in runs.values()] for _ in range(options.repeats)]
    test = xgboost.DMatrix(table[options.rows :].drop(columns="label"), enable_categorical=True)
    for name, times in zip(runs, zip(*turns, strict=True), strict=True):
        chances = xgboost.Booster(model_file=folder / f"{name}.json").predict(test)
        yield *map(median, zip(*times, strict=True)), log_loss(table.label[options.rows :], chances)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.command_line", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(f"{options.rows:,} rows, {ROUNDS} rounds with XGBoost's defaults, {options.threads} threads\n")
    print("| Table | Hornbeam, s | pandas and XGBoost, s | Speed-up | CPU seconds | Test log loss |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name, shape in TABLES.items():
        with tempfile.TemporaryDirectory() as folder:
            own, peer = measure(Path(folder), shape, options)
        print(
            f"| {name} | {own[0]:.2f} | {peer[0]:.2f} | {peer[0] / own[0]:.1f}x "
            f"| {own[1]:.1f}, {peer[1]:.1f} | {own[2]:.4f}, {peer[2]:.4f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
