"""How margins become predictions, and how a model file's `base_score` becomes a margin."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hornbeam.errors import HornbeamError
from hornbeam.runtime import Array, Kernel, Record, compiled, machine, select, simd
from hornbeam.runtime.elementary import exp, expm1, log, sigmoid, softplus
from hornbeam.runtime.fastcall import FastCall

MAP_LANES = 8
NANOSECONDS_PER_CELL = 5
EPSILON = 1e-6  # how far probabilities start from 0 and 1, and expectiles stay from each other


@compiled
def unchanged(value: Any) -> Any:
    return value


@compiled
def is_positive(margin: Any) -> Any:
    return select(margin > 0.0, 1.0, 0.0)


class MapArgs(Record):
    """A compiled function of a vector, for a loop to apply."""

    function: Any


@compiled
def _map_cells(args: MapArgs, array_id: int, width: int) -> None:
    values = machine.borrow(array_id, np.float64)
    for index in range(0, len(values), MAP_LANES):
        simd.store_inside(values, index, args.function(simd.load_inside(values, index, MAP_LANES)))


@compiled
def _normalise_rows(args: MapArgs, array_id: int, width: int) -> None:
    """Apply the function to each row's values, and divide by their sum. With `exp`, that is the softmax."""
    values = machine.borrow(array_id, np.float64)
    for first in range(0, len(values), width):
        row = values[first : first + width]
        largest = row[0]
        for value in row:
            largest = max(largest, value)
        for column in range(width):
            row[column] -= largest
    _map_cells(args, array_id, width)
    for first in range(0, len(values), width):
        row = values[first : first + width]
        total = 0.0
        for value in row:
            total += value
        for column in range(width):
            row[column] /= total


@cache
def _kernel(loop: Callable[..., None], function: Any) -> FastCall:
    return FastCall(Kernel(loop, MapArgs(function)), 1, 1)


def _transformed(loop: Callable[..., None], function: Any, values: Array) -> Array:
    result = np.array(values, np.float64, order="C")
    run = _kernel(loop, function).for_duration(NANOSECONDS_PER_CELL * result.size)
    run(result.ravel(), result.shape[-1] or 1)
    return result


def in_place(function: Any) -> Callable[[Array, int], Any]:
    """A call, `apply(values, 1)`, that replaces a few flat float64 values by a compiled function of each."""
    return _kernel(_map_cells, function).for_duration(0)


def mapped(function: Any, values: Array) -> Array:
    """A compiled function of each of `values`."""
    return _transformed(_map_cells, function, values)


def softmax(margins: Array) -> Array:
    """The probabilities of the classes, from margins (rows, classes)."""
    return _transformed(_normalise_rows, exp, margins)


def _best_class(margins: Array) -> Array:
    best: Array = margins.argmax(axis=1)
    return best[:, None].astype(np.float64)


def _in_order(margins: Array) -> Array:
    """Each row's quantiles, sorted if they cross."""
    crossed = np.flatnonzero((margins[:, 1:] < margins[:, :-1]).any(axis=1))
    if len(crossed):
        margins = margins.copy(order="K")
        margins[crossed] = np.sort(margins[crossed], axis=1)
    return margins


def _expectiles(margins: Array) -> Array:
    """The first margin is an expectile. Each later one stands for the gap to the next."""
    expectiles = np.array(margins, np.float64, order="K")
    for output in range(1, margins.shape[1]):
        expectiles[:, output] = expectiles[:, output - 1] + (EPSILON + mapped(softplus, margins[:, output]))
    return expectiles


def _expectile_margins(expectiles: Array) -> Array:
    gaps = np.maximum(np.diff(expectiles) - EPSILON, EPSILON)
    return np.append(expectiles[0], gaps + log(-expm1(-gaps)))


def _logit(scores: Array) -> Array:
    if scores.min() < 0 or scores.max() > 1:
        raise HornbeamError(f"base_score is {scores.tolist()}, but a logistic loss needs it between 0 and 1.")
    clipped = scores.clip(EPSILON, 1 - EPSILON)
    return np.asarray(log(clipped / (1 - clipped)))


def _logarithm(scores: Array) -> Array:
    if scores.min() <= 0:
        raise HornbeamError(f"base_score is {scores.tolist()}, but this objective needs it above 0.")
    return np.asarray(log(scores))


@dataclass(frozen=True)
class Link:
    """The map from margins to predictions, and that between the intercept and `base_score`."""

    predictions: Callable[[Array], Array]  # from margins (rows, outputs), which it may return; float64
    of_margin: Any = None  # the same as a compiled function, where a prediction needs only its own margin
    _to_margin: Callable[[Array], Array] = unchanged
    _to_base_score: Callable[[Array], Array] = unchanged

    def to_margin(self, base_score: ArrayLike) -> Array:
        """The intercept, one for each output, that a `base_score` stands for."""
        return self._to_margin(np.array(base_score, np.float64, ndmin=1))

    def to_base_score(self, margins: ArrayLike) -> Array:
        """The reverse of `to_margin`."""
        return self._to_base_score(np.array(margins, np.float64, ndmin=1))


IDENTITY = Link(unchanged, unchanged)
LOGIT = Link(partial(mapped, sigmoid), sigmoid, _logit, sigmoid)
LOG = Link(partial(mapped, exp), exp, _logarithm, exp)
SIGN = Link(lambda margins: (margins > 0).astype(np.float64), is_positive)
SOFTMAX = Link(softmax)
BEST_CLASS = Link(_best_class)
QUANTILES = Link(_in_order)
EXPECTILES = Link(_expectiles, None, _expectile_margins, lambda margins: _expectiles(margins[None])[0])

# By objective. `objective_facts` enters its own, and a program that adds a loss at run time may enter one.
LINKS: dict[str, Link] = {}
