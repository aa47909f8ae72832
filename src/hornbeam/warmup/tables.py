"""Made-up data for the tour, and quiet training on it."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from hornbeam.core import Booster, DataIter, DMatrix
from hornbeam.runtime import Array
from hornbeam.training import train

FLOAT_TYPES = (np.float32, np.float64)
COLUMNS, LEVELS = 12, 10
CATEGORICAL = ["c" if column == 1 else "q" for column in range(COLUMNS)]
# Some kernels serve only large tables or several threads. These sizes reach them.
SMALL, MEDIUM, LARGE, THREADS = 300, 3000, 40_000, 2


def features(rows: int, dtype: type = np.float32, *, is_sparse: bool = False) -> Any:
    """Columns of many values, of few, and with gaps, since each kind is binned its own way."""
    rng = np.random.default_rng(0)
    X: Array = rng.normal(size=(rows, COLUMNS)).astype(dtype)
    X[:, 1:4] = rng.integers(LEVELS, size=(rows, 3))
    X[rng.random(rows) < 0.1, 4] = np.nan
    if not is_sparse:
        return X
    X[:, 2:][rng.random((rows, COLUMNS - 2)) < 0.97] = 0
    return csr_array(X)


def labels_for(X: Any) -> Array:
    """Real numbers that depend on the first two columns."""
    labels: Array = X[:, :2] @ np.ones(2) + np.random.default_rng(1).normal(size=X.shape[0])
    return labels


class Halves(DataIter):
    """Rows in two batches, each of which becomes a page."""

    def __init__(self, X: Any, **fields: Array | None) -> None:
        super().__init__(min_cache_page_bytes=0)
        given = {name: field for name, field in fields.items() if field is not None} | {"data": X}
        halves = slice(X.shape[0] // 2), slice(X.shape[0] // 2, None)
        self._batches = [{name: field[rows] for name, field in given.items()} for rows in halves]
        self._position = 0

    def reset(self) -> None:
        self._position = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._position == len(self._batches):
            return False
        input_data(**self._batches[self._position])
        self._position += 1
        return True


def fit(params: dict[str, Any], data: DMatrix, *evals: DMatrix, rounds: int = 1) -> Booster:
    """A model, trained without the warnings that such odd data and parameters would bring."""
    named = [(each, str(index)) for index, each in enumerate(evals)]
    with warnings.catch_warnings(action="ignore"):
        return train({"nthread": THREADS, **params}, data, rounds, evals=named, verbose_eval=False)
