"""From the arguments of `fit` to the sets that `train` takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hornbeam.cuda import on_host
from hornbeam.errors import HornbeamError

# The argument of `fit` that holds each field for the evaluation sets.
_ARGUMENTS = {
    "weight": "sample_weight_eval_set",
    "base_margin": "base_margin_eval_set",
    "group": "eval_group",
    "qid": "eval_qid",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class FitInput:
    """A training or evaluation set as the caller gave it."""

    X: Any
    y: Any = None
    weight: Any = None
    base_margin: Any = None
    group: Any = None
    qid: Any = None

    def __post_init__(self) -> None:
        for name in ("y", *_ARGUMENTS):  # only features stay on a GPU
            object.__setattr__(self, name, on_host(getattr(self, name)))

    def is_same(self, other: "FitInput") -> bool:
        """Whether both hold the very same objects, so that one matrix can serve for both."""
        return all(value is getattr(other, name) for name, value in vars(self).items())


def evaluation_inputs(eval_set: Sequence[Any] | None, **lists: Sequence[Any] | None) -> list[FitInput]:
    """A `FitInput` for each `(X, y)`. `lists` hold its other fields, with an entry for each set."""
    pairs = [] if eval_set is None else list(eval_set)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise HornbeamError("eval_set must be a list of (X, y) pairs.")
    given = {field: values for field, values in lists.items() if values is not None}
    for field, values in given.items():
        if len(values) != len(pairs):
            raise HornbeamError(
                f"{_ARGUMENTS[field]} has {len(values)} entries, but eval_set has {len(pairs)}."
            )
    return [
        FitInput(X=X, y=y, **{field: values[index] for field, values in given.items()})
        for index, (X, y) in enumerate(pairs)
    ]


def check_width(X: Any, estimator: str, columns: int) -> None:
    """Refuse an array of another width in the words that scikit-learn uses."""
    shape: Any = getattr(X, "shape", ())
    if len(shape) == 2 and shape[1] != columns and not hasattr(X, "columns"):
        raise HornbeamError(
            f"X has {shape[1]} features, but {estimator} is expecting {columns} features as input."
        ) from None
