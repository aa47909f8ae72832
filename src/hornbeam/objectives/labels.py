"""Which labels a loss or metric accepts, and statistics of them that follow the weights."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hornbeam.data.targets import Targets
from hornbeam.errors import HornbeamError
from hornbeam.runtime import Array, sums
from hornbeam.runtime.communicator import LOCAL, Communicator

EXACT_BITS = 52  # whole numbers add exactly as floats while their sum is about this long
MAX_SPREADS = 30  # interquartile ranges in a tamed standard deviation
SIGN = np.uint64(2**63)


class Domain(NamedTuple):
    """The labels that a loss or metric accepts, and how an error describes them."""

    description: str
    contains: Callable[[Array], Array] | None

    def check(self, labels: Array, user: str, targets: Targets) -> None:
        """Refuse the first row of `labels` (targets, rows) that is outside. `user` is a loss or metric."""
        if self.contains is None or (inside := self.contains(labels)).all():
            return
        row, target = np.argwhere(~inside.T)[0]
        raise HornbeamError(
            f"{user} needs labels {self.description}, but row {targets.id_of(row)} has the label "
            f"{labels[target, row]:.10g}."
        )


ANY = Domain("of any value", None)
UNIT_INTERVAL = Domain("from 0 to 1", lambda labels: (labels >= 0) & (labels <= 1))
BINARY = Domain("that are 0 or 1", lambda labels: (labels == 0) | (labels == 1))
POSITIVE = Domain("above 0", lambda labels: labels > 0)
NOT_NEGATIVE = Domain("of 0 or more", lambda labels: labels >= 0)
NOT_ZERO = Domain("other than 0", lambda labels: labels != 0)
ABOVE_MINUS_ONE = Domain("above -1", lambda labels: labels > -1)


def whole_numbers_below(count: int, reason: str) -> Domain:
    return Domain(
        f"that are whole numbers from 0 to {count - 1} ({reason})",
        lambda labels: (labels >= 0) & (labels < count) & (labels == np.floor(labels)),
    )


def checked_labels(targets: Targets, user: str, domain: Domain = ANY, *, one_column: bool = False) -> Array:
    """The labels as (targets, rows). Errors name `user`, a loss or metric."""
    if targets.labels is None:
        raise HornbeamError(f"{user} needs labels, but the data has none.")
    if one_column and len(targets.labels) != 1:
        raise HornbeamError(f"{user} needs one column of labels, but the data has {len(targets.labels)}.")
    domain.check(targets.labels, user, targets)
    return targets.labels


def total_weight(rows: int, weights: Array | None, communicator: Communicator) -> float:
    """The weight of all workers' rows, of which this process has `rows`."""
    return int(communicator.allreduce_sum(rows)) if weights is None else sums.total(weights, communicator)


def variance(values: Array, weights: Array | None, communicator: Communicator = LOCAL) -> float:
    deviations = values - sums.mean(values, weights, communicator)
    return sums.mean(np.square(deviations, out=deviations), weights, communicator)


def bulk_of(values: Array, weights: Array | None, communicator: Communicator = LOCAL) -> tuple[float, float]:
    """The median, and a spread that wild values do not change: the interquartile range.

    Where most values are equal, a wider range serves, and failing that the spread is infinite.
    """
    alphas = np.array([0.5, 0.25, 0.75, 0.1, 0.9, 0.01, 0.99])
    median, *ends = quantiles(values, weights, alphas, communicator)
    ranges = [high - low for low, high in zip(ends[::2], ends[1::2], strict=True)]
    return median, next((each for each in ranges if each > 0), math.inf)


def tamed_variance(values: Array, weights: Array | None, communicator: Communicator = LOCAL) -> float:
    """The variance, but where a few wild values make nearly all of it, a bound that the others set."""
    distances = abs(values - sums.mean(values, weights, communicator))
    whole = sums.mean(np.square(distances), weights, communicator)
    typical = sums.mean(distances, weights, communicator)
    if 4 * typical * typical >= whole:  # light tails: this spares a sort
        return whole
    bound = MAX_SPREADS * bulk_of(values, weights, communicator)[1]
    return min(whole, bound * bound)


def quantiles(
    values: Array, weights: Array | None, alphas: Array, communicator: Communicator = LOCAL
) -> Array:
    """The weighted quantiles of all workers' `values`, one for each of `alphas`.

    Each is interpolated at the position `alpha · (n + 1)`, a whole-number weight counting as that many rows.
    Other weights give no number of rows, so the quantile is then the first value that reaches its share.
    """
    if weights is None:
        ordered = np.sort(values)
        reached = np.arange(len(values) + 1.0)
        are_counts = True
    else:
        kept = np.flatnonzero(weights)
        order = kept[np.argsort(values[kept])]
        spare_bits = EXACT_BITS - math.frexp(sums.total(weights, communicator))[1]
        are_counts = spare_bits >= 0 and not communicator.allreduce_any((weights != np.floor(weights)).any())
        masses = weights[order] if are_counts else np.ceil(np.ldexp(weights[order], spare_bits))
        ordered = values[order]
        reached = np.append(0, np.cumsum(masses))
    total = communicator.allreduce_sum(reached[-1])
    if not are_counts:
        return _first_reaching(ordered, reached, np.maximum(alphas * total, 1), communicator)
    positions = (alphas * (total + 1)).clip(1, total)
    whole = np.floor(positions)
    below, above = _first_reaching(ordered, reached, np.array([whole, np.ceil(positions)]), communicator)
    return np.asarray(below + (positions - whole) * (above - below))


def _first_reaching(ordered: Array, reached: Array, wanted: Array, communicator: Communicator) -> Array:
    """The least values up to which the weight is at least `wanted`. `reached` starts before `ordered`."""
    if communicator.size == 1:
        return np.asarray(ordered[np.searchsorted(reached, wanted) - 1] + 0.0)
    # No value leaves its process: the answer is spelt a bit at a time, in keys that order as floats do.
    bits = (ordered + 0.0).view(np.uint64)
    keys = np.where(bits & SIGN, ~bits, bits | SIGN)
    found = np.zeros(wanted.shape, np.uint64)
    for bit in range(63, -1, -1):
        trial = found | np.uint64(2**bit)
        weight_below = communicator.allreduce_sum(reached[np.searchsorted(keys, trial)])
        found = np.where(weight_below < wanted, trial, found)
    return np.where(found & SIGN, found ^ SIGN, ~found).view(np.float64)
