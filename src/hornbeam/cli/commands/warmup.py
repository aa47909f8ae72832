"""Compiling ahead of time, by running a small job of each common kind."""

import time
from collections.abc import Callable, Iterator
from itertools import product
from tempfile import TemporaryFile
from typing import Any, TypeAlias

import click
import numpy as np

from hornbeam.core import Booster, DMatrix
from hornbeam.errors import HornbeamError
from hornbeam.model.objective_facts import facts_of
from hornbeam.runtime import Array
from hornbeam.runtime.compiler import disk_cache
from hornbeam.runtime.compiler.loader import cache_folder
from hornbeam.training import train
from hornbeam.training.automatic import train_automatically

FLOAT_TYPES = (np.float32, np.float64)
FORMS = ("dense", "categories", "sparse")
COLUMNS = 12
LEVELS = 10
# Some kernels serve only large jobs or several threads. These sizes reach them.
SMALL, MEDIUM, LARGE = 300, 2000, 40_000
THREADS = 2

Choices: TypeAlias = tuple[dict[str, Any], ...]
TASKS: Choices = (
    {"objective": "reg:squarederror", "eval_metric": ["rmse", "mae"]},
    {"objective": "binary:logistic", "eval_metric": ["logloss", "error", "auc", "aucpr"]},
    {"objective": "multi:softprob", "num_class": 3, "eval_metric": ["mlogloss", "merror"]},
)
# Each of these selects other machine code, in any combination.
SAMPLING: Choices = ({}, {"subsample": 0.8, "colsample_bytree": 0.8})
PENALTIES: Choices = ({}, {"reg_alpha": 0.1})
GROWTH: Choices = ({}, {"max_depth": 10}, {"grow_policy": "lossguide", "max_leaves": 31, "max_depth": 0})
LINKED_OBJECTIVES = ("binary:logistic", "count:poisson", "multi:softprob", "reg:squarederror")


def features(form: str, dtype: type, rows: int) -> Any:
    """Columns of many values, of few, and with gaps, since each kind is binned its own way."""
    rng = np.random.default_rng(0)
    X: Array = rng.normal(size=(rows, COLUMNS)).astype(dtype)
    X[:, 1:4] = rng.integers(LEVELS, size=(rows, 3))
    X[rng.random(rows) < 0.1, 4] = np.nan
    if form == "sparse":
        from scipy.sparse import csr_array

        X[rng.random(X.shape) < 0.95] = 0
        return csr_array(X)
    return X


def matrix(form: str, dtype: type, rows: int, classes: int = 2, **more: Any) -> DMatrix:
    """Made-up features, with labels that can be learned from them."""
    X = features(form, dtype, rows)
    signal = X[:, :2] @ np.ones(2) + np.random.default_rng(1).normal(size=rows)
    types = ["c" if column == 1 else "q" for column in range(COLUMNS)] if form == "categories" else None
    return DMatrix(X, np.floor(signal) % classes, feature_types=types, **more)


def fit(params: dict[str, Any], data: DMatrix, rounds: int, *evals: DMatrix) -> Booster:
    named = [(each, str(index)) for index, each in enumerate(evals)]
    return train({"nthread": THREADS, **params}, data, rounds, evals=named, verbose_eval=False)


def warm_training() -> None:
    for task, form, dtype, rows in product(TASKS, FORMS, FLOAT_TYPES, (SMALL, LARGE)):
        classes = task.get("num_class", 2)
        data, held_out = (matrix(form, dtype, rows, classes) for _ in range(2))
        fit(task, data, 2, data, held_out)
        train_automatically({**task, "nthread": THREADS, "learning_rate": 1}, data)
    for task, form, weights in product(TASKS, FORMS, (None, np.linspace(0.5, 2, MEDIUM))):
        data = matrix(form, np.float32, MEDIUM, task.get("num_class", 2), weight=weights)
        for sampling, penalties, growth in product(SAMPLING, PENALTIES, GROWTH):
            fit({**task, **sampling, **penalties, **growth}, data, 2, data)
    for task, form, rows in product(TASKS, FORMS, (SMALL, LARGE)):
        data = matrix(form, np.float64, rows, task.get("num_class", 2))
        train_automatically({"nthread": THREADS, **task}, data)


def served_models() -> Iterator[tuple[Booster, Any]]:
    """Models with and without categorical splits, each with a large input of each form and type."""
    for form in ("dense", "categories"):
        booster = fit({}, matrix(form, np.float32, SMALL), 40)
        for layout, dtype in product(("dense", "sparse"), FLOAT_TYPES):
            yield booster, features(layout, dtype, LARGE)


def warm_prediction() -> None:
    for (booster, X), rows in product(served_models(), (1, 30, LARGE)):
        booster.copy().inplace_predict(X[:rows])
        booster.predict(DMatrix(X[:rows], feature_types=booster.feature_types), pred_leaf=True)
    for objective, raw_format in product(LINKED_OBJECTIVES, ("ubj", "json")):
        params = {"objective": objective, "num_class": 2 if facts_of(objective).task == "multiclass" else 0}
        saved = fit(params, matrix("dense", np.float32, SMALL), 1).save_raw(raw_format)
        Booster(model_file=saved).inplace_predict(features("dense", np.float32, SMALL))


def warm_explanation() -> None:
    for booster, X in served_models():
        data = DMatrix(X[:MEDIUM], feature_types=booster.feature_types)
        booster.predict(data, pred_contribs=True)
        booster.predict(data, pred_contribs=True, approx_contribs=True)
        booster.predict(data, pred_interactions=True)


STAGES: dict[str, Callable[[], None]] = {
    "training": warm_training,
    "prediction": warm_prediction,
    "explanation": warm_explanation,
}


@click.command()
@click.argument("stages", nargs=-1, metavar="[STAGE]...")
def warmup(stages: tuple[str, ...]) -> None:
    """Compile ahead of time, so that later processes start at once.

    The stages are training, prediction and explanation; by default, all three.
    """
    if unknown := [stage for stage in stages if stage not in STAGES]:
        raise HornbeamError(f"There is no stage {unknown[0]!r}. The stages are {', '.join(STAGES)}.")
    folder = cache_folder()
    if folder is None:
        raise HornbeamError("This user has no home folder to keep machine code in. Set HORNBEAM_CACHE_DIR.")
    disk_cache.make(folder)
    if exposed := disk_cache.exposed_part(folder):
        raise HornbeamError(f"Another user owns or can write to {exposed}, so its code would not be loaded.")
    TemporaryFile(dir=folder).close()  # other commands go on without a cache, but this one would be in vain
    for stage in stages or STAGES:
        start = time.perf_counter()
        STAGES[stage]()
        print(f"Ready for {stage} after {time.perf_counter() - start:.1f} s", flush=True)
    print(f"The machine code is in {folder}")
