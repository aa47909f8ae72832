"""From the arguments of `fit` to the sets that `train` takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hornbeam.cuda import on_host
from hornbeam.errors import HornbeamError


@dataclass(frozen=True, eq=False)
class Rows:
    """A training or evaluation set as the caller gave it."""

    X: Any
    y: Any
    weight: Any = None
    base_margin: Any = None
    group: Any = None
    qid: Any = None

    def __post_init__(self) -> None:
        for name in ("y", "weight", "base_margin", "group", "qid"):  # only features stay on a GPU
            object.__setattr__(self, name, on_host(getattr(self, name)))

    def is_same(self, other: "Rows") -> bool:
        return all(value is getattr(other, name) for name, value in vars(self).items())


def evaluation_rows(eval_set: Sequence[Any] | None, **lists: Sequence[Any] | None) -> list[Rows]:
    """A `Rows` for each `(X, y)`. `lists` fill its further fields, in order."""
    pairs = [] if eval_set is None else list(eval_set)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise HornbeamError("eval_set must be a list of (X, y) pairs.")
    for name, values in lists.items():
        if values is not None and len(values) != len(pairs):
            raise HornbeamError(f"{name} has {len(values)} entries, but eval_set has {len(pairs)}.")
    return [
        Rows(X, y, *(None if values is None else values[index] for values in lists.values()))
        for index, (X, y) in enumerate(pairs)
    ]


def check_width(X: Any, estimator: str, columns: int) -> None:
    """Refuse an array of another width in the words that scikit-learn uses."""
    shape: Any = getattr(X, "shape", ())
    if len(shape) == 2 and shape[1] != columns and not hasattr(X, "columns"):
        raise HornbeamError(
            f"X has {shape[1]} features, but {estimator} is expecting {columns} features as input."
        ) from None
