"""A loss that the user differentiates."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from hornbeam.cuda import on_host
from hornbeam.data.gradients import Gradients
from hornbeam.data.targets import Targets
from hornbeam.errors import HornbeamError
from hornbeam.objectives.base import MIN_GAIN
from hornbeam.objectives.labels import tamed_variance
from hornbeam.params import Params
from hornbeam.runtime import Array
from hornbeam.runtime.communicator import Communicator

# From margins (outputs, rows) to the user's (grad, hess), and None or another such pair to choose splits by.
Derivatives: TypeAlias = Callable[[Array], tuple[Any, Any]]


def min_gain(params: Params, targets: Targets, communicator: Communicator) -> float:
    """What a split must gain. The loss is unknown, so small labels are taken to mean small gains."""
    if targets.labels is None or params.objective != Params.objective:  # another may have a link
        return MIN_GAIN
    spreads = [tamed_variance(labels, targets.row_weights(), communicator) for labels in targets.labels]
    return MIN_GAIN * min([1.0, *filter(None, spreads)])


def width_of(pair: Any) -> int:
    """The number of outputs in a user's (grad, hess)."""
    shape = np.shape(_checked_pair(pair)[0])
    return max(1, shape[1]) if len(shape) == 2 else 1


def _checked_pair(pair: Any) -> Any:
    if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
        raise HornbeamError(f"A custom objective must return (grad, hess), not a {type(pair).__name__}.")
    return pair


def fill(gradients: Gradients, pair: Any, round_number: int, targets: Targets) -> None:
    """Check and copy the user's gradients and hessians, in which any weights are already applied."""
    grad, hess = _checked_pair(pair)
    for name, given, target in (("gradient", grad, gradients.grad), ("hessian", hess, gradients.hess)):
        values = _by_row(name, on_host(given), *target.shape)
        with np.errstate(over="ignore"):
            target[...] = values.T
        if not np.isfinite(target).all():
            row, output = np.argwhere(~np.isfinite(target.T))[0]
            raise HornbeamError(
                f"In round {round_number}, the custom objective gave row {targets.id_of(row)} the {name} "
                f"{values[row, output]}. It must be finite in float32."
            )


def _by_row(name: str, given: Any, outputs: int, rows: int) -> Array:
    """The user's gradients or hessians as (rows, outputs)."""
    values: Array = np.asarray(given.astype(float).filled(np.nan) if hasattr(given, "filled") else given)
    if values.dtype.kind not in "fiub":
        raise HornbeamError(f"A custom objective's {name} must hold real numbers, not {values.dtype}.")
    if values.shape not in ((rows, outputs), (rows * outputs,), (rows * outputs, 1)):
        wanted = (rows,) if outputs == 1 else (rows, outputs)
        raise HornbeamError(f"A custom objective's {name} must have the shape {wanted}, not {values.shape}.")
    return values.reshape(rows, outputs)
