"""Saving and loading models of 10 and 5,000 trees, beside XGBoost.

python -m benchmarks.files [TREES ...]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import xgboost

import hornbeam

TURNS = 15
SECONDS_A_TURN = 0.01


def train(library, trees: int):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 20), np.float32)
    y = X[:, :5].sum(axis=1) + rng.normal(size=len(X))
    return library.train({"learning_rate": 3 / max(trees, 10), "nthread": 1}, library.DMatrix(X, y), trees)


def jobs(library, booster, path: Path) -> dict[str, Callable]:
    """Each library saves a model that it trained, and loads its own file."""
    booster.save_model(path)
    return {
        "save to bytes": partial(booster.save_raw, path.suffix[1:]),
        "save to a file": partial(booster.save_model, path),
        "load": partial(library.Booster, model_file=path),
    }


def best_seconds(calls: list[Callable]) -> list[float]:
    """The libraries take turns. Quick calls are repeated within a turn, and slow ones get fewer turns."""
    best = [np.inf] * len(calls)
    for turn in range(TURNS):
        for index, call in enumerate(calls):
            repeats, start = 1 + int(SECONDS_A_TURN / best[index]), time.perf_counter()
            for _ in range(repeats):
                call()
            best[index] = min(best[index], (time.perf_counter() - start) / repeats)
        if turn >= 2 and max(best) > 10 * SECONDS_A_TURN:
            break
    return best


def report(trees: int, folder: Path) -> None:
    boosters = {library: train(library, trees) for library in (hornbeam, xgboost)}
    for suffix in ("ubj", "json"):
        ours, theirs = (
            jobs(library, booster, folder / f"{library.__name__}.{suffix}")
            for library, booster in boosters.items()
        )
        for job in ours:
            our_time, their_time = best_seconds([ours[job], theirs[job]])
            print(
                f"| {trees:,} trees, {suffix}, {job} | {1e3 * our_time:.3g} | {1e3 * their_time:.3g} "
                f"| {their_time / our_time:.1f}x |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trees", nargs="*", type=int, default=[10, 5000])
    arguments = parser.parse_args()
    print("| Job | Hornbeam, ms | XGBoost, ms | Speed-up |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for trees in arguments.trees:
            report(trees, Path(folder))


if __name__ == "__main__":
    main()
