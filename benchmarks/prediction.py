"""Prediction and SHAP beside XGBoost, hessboost and daal4py, all on the same XGBoost model.

    python -m benchmarks.prediction [--quick] [--threads N] [CASE ...]

Libraries take turns, and each keeps its best time. Every answer is first compared with XGBoost's.
"""

import argparse
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import scipy.sparse
import xgboost

import hornbeam

LEVELS = (5, 12, 30, 50, 100, 300)
TRAINING_ROWS = 100_000


@dataclass(frozen=True)
class Case:
    rounds: int
    params: dict = field(default_factory=dict)
    columns: int = 28
    form: str = "dense"
    jobs: tuple[str, ...] = ("batch",)


CASES = {
    "depth-4": Case(100, {"max_depth": 4}),
    "depth-6": Case(300, jobs=("batch", "sizes", "shap", "interactions")),
    "depth-6-long": Case(1000),
    "depth-8": Case(300, {"max_depth": 8}),
    "depth-10": Case(100, {"max_depth": 10}, jobs=("batch", "shap", "interactions")),
    "depth-12": Case(200, {"max_depth": 12}),
    "255-leaves": Case(200, {"max_depth": 0, "max_leaves": 255, "grow_policy": "lossguide"}),
    "10-classes": Case(50, {"objective": "multi:softprob", "num_class": 10}),
    "categories": Case(300, form="categories"),
    "500-columns": Case(300, {"colsample_bytree": 0.2}, columns=500),
    "sparse": Case(300, columns=1000, form="sparse"),
}


def make_data(case: Case, rows: int, seed: int):
    """Features with blanks, and a label that depends on twenty of them, with noise."""
    rng, truth = np.random.default_rng(seed), np.random.default_rng(0)
    if case.form == "sparse":
        X = scipy.sparse.random(rows, case.columns, 0.03, "csr", np.float32, rng)
        signal = X @ truth.normal(size=case.columns)
    else:
        X = rng.standard_normal((rows, case.columns), np.float32)
        signal = 0.4 * X[:, :20] @ truth.normal(size=20) + np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]
        if case.form == "categories":
            for column, levels in enumerate(LEVELS, case.columns - len(LEVELS)):
                X[:, column] = codes = rng.integers(levels, size=rows)
                signal += truth.normal(size=levels)[codes]
        X[:, :14][rng.random((rows, 14)) < 0.1] = np.nan
    signal += rng.normal(size=rows)
    return X, np.clip(signal + 5, 0, 9).astype(int) if "num_class" in case.params else signal


def train(case: Case, rows: int, rounds: int, threads: int) -> xgboost.Booster:
    types = ["q"] * (case.columns - len(LEVELS)) + ["c"] * len(LEVELS) if case.form == "categories" else None
    data = xgboost.DMatrix(*make_data(case, rows, 1), feature_types=types)
    return xgboost.train({"learning_rate": 0.1, "nthread": threads, **case.params}, data, rounds)


class Libraries:
    """One model in each library that can load it."""

    def __init__(self, booster: xgboost.Booster, case: Case, threads: int) -> None:
        import daal4py
        import hessboost

        daal4py.daalinit(threads)
        self.xgboost, self.hessboost = booster, hessboost.Booster(booster.save_raw("json"))
        self.hornbeam = self.load(threads)
        self.daal4py = daal4py.mb.convert_model(booster) if case.form == "dense" else None

    def load(self, threads: int):
        return hornbeam.Booster({"nthread": threads}, model_file=self.xgboost.save_raw())

    def predictions(self, X) -> dict[str, Callable]:
        calls = {
            "Hornbeam": partial(self.hornbeam.inplace_predict, X),
            "XGBoost": partial(self.xgboost.inplace_predict, X),
            "hessboost": partial(self.hessboost.predict, X),
        }
        if X.shape[0] == 1:
            calls["hessboost"] = partial(self.hessboost.predict_row, X[0])  # its quickest way
        if self.daal4py is not None:
            calls["daal4py"] = partial(
                self.daal4py.predict if self.daal4py.is_regressor_ else self.daal4py.predict_proba, X
            )
        return calls

    def explanations(self, X, flag: str, threads: int, cold: bool) -> dict[str, Callable]:
        """A cold explanation is by a model just loaded, so it includes building Hornbeam's tables."""
        options = {flag: True}

        def ours():
            return (self.load(threads) if cold else self.hornbeam).predict(hornbeam.DMatrix(X), **options)

        return {
            "Hornbeam": ours,
            "XGBoost": lambda: self.xgboost.predict(xgboost.DMatrix(X), **options),
            "hessboost": partial(self.hessboost.predict, X, **options),
        }


def best_seconds(calls: dict[str, Callable], turns: int) -> dict[str, float]:
    """Quick calls are repeated within a turn. A peer that takes over five seconds is timed once."""
    best, answers = {}, {}
    for name, call in calls.items():
        start = time.perf_counter()
        answers[name] = np.ravel(call())
        best[name] = time.perf_counter() - start
    for name, answer in answers.items():
        np.testing.assert_allclose(answer, answers["XGBoost"], atol=1e-4, rtol=1e-4, err_msg=name)
    for _ in range(1 + turns):  # the first calls were cold, so the next turn only finds how often to repeat
        for name, call in calls.items():
            if best[name] < 5 or name == "Hornbeam":
                time.sleep(0.02)  # lets the last library's threads stop spinning
                repeats, start = 1 + int(0.03 / best[name]), time.perf_counter()
                for _ in range(repeats):
                    call()
                best[name] = min(best[name], (time.perf_counter() - start) / repeats)
    return best


def report(title: str, best: dict[str, float]) -> None:
    ours = best["Hornbeam"]
    ratios = (
        f"{best[name] / ours:.1f}x" if name in best else "-" for name in ("XGBoost", "hessboost", "daal4py")
    )
    print(f"| {title} | {1e3 * ours:.4g} | {' | '.join(ratios)} |", flush=True)


def run(name: str, threads: int, shrink: int) -> None:
    case, turns = CASES[name], 2 if shrink > 1 else 5
    libraries = Libraries(train(case, TRAINING_ROWS // shrink, case.rounds, threads), case, threads)
    X, _ = make_data(case, 200_000 // shrink, 2)
    for rows in (X.shape[0], *((1, 10, 100, 1000, 10_000) if "sizes" in case.jobs else ())):
        report(f"{name}, {rows:,} rows", best_seconds(libraries.predictions(X[:rows]), turns))
    for job, flag, most in (("shap", "pred_contribs", 10_000), ("interactions", "pred_interactions", 2000)):
        for rows in (most // shrink, 1) if job in case.jobs else ():
            calls = libraries.explanations(X[:rows], flag, threads, cold=rows > 1)
            report(f"{name}, {job} of {rows:,} rows", best_seconds(calls, turns))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--quick", action="store_true", help="a tenth of the rows")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    os.environ["RAYON_NUM_THREADS"] = str(arguments.threads)  # hessboost's threads
    print("| Job | Hornbeam, ms | Speed-up over XGBoost | over hessboost | over daal4py |")
    print("| --- | --- | --- | --- | --- |")
    for name in arguments.cases or CASES:
        run(name, arguments.threads, 10 if arguments.quick else 1)


if __name__ == "__main__":
    main()
