"""`python -m benchmarks.gpu --help`: training on a GPU beside the CPU, with the data already in place."""

import argparse
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np

import hornbeam
from benchmarks.timing import trial
from hornbeam.cuda import on_host, open_device

TEST_ROWS, LEVELS = 100_000, 32
COPIED_BYTES, COPIES = 2**30, 10


def numeric(rng, rows):
    X = rng.standard_normal((rows, 28), np.float32)
    signal = X[:, 0] * X[:, 1] + np.abs(X[:, 2]) + X[:, 3:9].sum(axis=1) / 3
    return X, (signal + rng.logistic(size=rows) > 0.8).astype(np.float32), None


def categorical(rng, rows):
    codes = rng.integers(0, LEVELS, (rows, 8), np.uint8)
    effects = rng.normal(size=(8, LEVELS)).astype(np.float32)
    parts = [effect[column] for effect, column in zip(effects, codes.T, strict=True)]
    signal = sum(parts) / 3 + parts[0] * parts[1]
    return codes.astype(np.float32), (signal + rng.logistic(size=rows) > 0).astype(np.float32), ["c"] * 8


WORKLOADS = {
    "28 numeric columns, depth 6": (numeric, 6),
    "8 categorical columns, depth 10": (categorical, 10),
}


def bandwidth(device, size):
    """Bytes read and written in a second, by a copy within the device."""
    with device.in_use():
        source, target = (device.xp.zeros(size // 8, np.int64) for _ in range(2))

        def copy():
            for _ in range(COPIES):
                target[...] = source
            return int(target[0])  # waits for the device

        copy()
        return 2 * size * COPIES / trial(copy).seconds


def least_bytes(rows, columns, depth):
    """What one tree must move, if each level below the root sums a third of the rows."""
    gradients, rounding, leaves = 8 + 8 + 8, 8 + 8 + 8, 9 + 17
    histograms, partitions = (columns + 12) * (1 + (depth - 1) / 3), 9 * depth
    return rows * (gradients + rounding + histograms + partitions + leaves)


def measure(library, X, y, types, params, rounds):
    """Seconds to bin, seconds to boost, and the model. Only the first fit on a DMatrix bins it."""

    def fit(data, count):
        booster = library.train(params, data, count)
        booster.inplace_predict(X[:1])  # waits for the device
        return booster

    few = min(len(X), 50_000)
    fit(library.DMatrix(X[:few], y[:few], feature_types=types, enable_categorical=True), 2)  # compiles
    data = library.DMatrix(X, y, feature_types=types, enable_categorical=True)
    first, second = (trial(partial(fit, data, 1)).seconds for _ in range(2))
    boosting = trial(partial(fit, data, rounds))
    return max(first - second, 0), boosting.seconds, boosting.result


def contenders():
    yield "Hornbeam", hornbeam, "cuda"
    yield "Hornbeam", hornbeam, "cpu"
    if find_spec("xgboost") and (xgboost := import_module("xgboost")).build_info()["USE_CUDA"]:
        yield "XGBoost", xgboost, "cuda"


def report(rows, rounds):
    device = open_device(0)
    speed = bandwidth(device, min(COPIED_BYTES, 128 * rows))
    print(f"{rows:,} rows and {rounds} trees. The device copies {speed / 1e9:,.0f} GB/s.\n")
    print("| Data | Library | Device | Binning, s | Boosting, s | Bandwidth floor, s | Test log loss |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for title, (make, depth) in WORKLOADS.items():
        held_out = min(rows, TEST_ROWS)
        X, y, types = make(np.random.default_rng(0), rows + held_out)
        floor, margins = rounds * least_bytes(rows, X.shape[1], depth) / speed, {}
        for name, library, where in contenders():
            given = [each[:rows] if where == "cpu" else device.put(each[:rows]).view() for each in (X, y)]
            params = {"objective": "binary:logistic", "max_depth": depth, "eta": 0.1, "device": where}
            binning, boosting, booster = measure(library, *given, types, params, rounds)
            margin = margins[name, where] = on_host(booster.inplace_predict(X[rows:], predict_type="margin"))
            loss = np.mean(np.logaddexp(0, margin) - y[rows:] * margin)
            least = "" if where == "cpu" else f"{floor:.3f}"
            print(
                f"| {title} | {name} | {where} | {binning:.3f} | {boosting:.3f} | {least} | {loss:.5f} |",
                flush=True,
            )
        if not np.array_equal(margins["Hornbeam", "cuda"], margins["Hornbeam", "cpu"]):
            raise SystemExit(f"{title}: the GPU and the CPU disagree.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=100)
    report(**vars(parser.parse_args()))
