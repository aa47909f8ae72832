"""Which labels a loss or metric accepts, and statistics of them that follow the weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hornbeam.data.targets import Targets
from hornbeam.errors import HornbeamError
from hornbeam.runtime import Array, sums


class Domain(NamedTuple):
    description: str
    contains: Callable[[Array], Array] | None

    def check(self, labels: Array, user: str) -> None:
        """Refuse the first row of `labels` (targets, rows) that is outside. `user` is a loss or metric."""
        if self.contains is None or (inside := self.contains(labels)).all():
            return
        row, target = np.argwhere(~inside.T)[0]
        raise HornbeamError(
            f"{user} needs labels {self.description}, but row {row} has the label {labels[target, row]:.10g}."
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
    """The labels as (targets, rows)."""
    if targets.labels is None:
        raise HornbeamError(f"{user} needs labels, but the data has none.")
    if one_column and len(targets.labels) != 1:
        raise HornbeamError(f"{user} needs one column of labels, but the data has {len(targets.labels)}.")
    domain.check(targets.labels, user)
    return targets.labels


def spread_over_rows(by_query: Array, targets: Targets) -> Array:
    assert targets.query_starts is not None
    by_row = np.empty(targets.rows)
    by_row[targets.query_rows] = np.repeat(by_query, np.diff(targets.query_starts))
    return by_row


def row_weights(targets: Targets) -> Array | None:
    """A weight for each row. Where there are queries, a row has its query's."""
    if targets.weights is None or targets.query_starts is None:
        return targets.weights
    return spread_over_rows(targets.weights, targets)


def variance(values: Array, weights: Array | None) -> float:
    deviations = values - sums.mean(values, weights)
    return sums.mean(np.square(deviations, out=deviations), weights)


def quantiles(values: Array, weights: Array | None, levels: Array) -> Array:
    """Interpolated at rank `level · (n + 1)`, a whole-number weight counting as that many rows.

    Other weights give no number of rows, so the quantile is then the first value that reaches its level.
    """
    if weights is None:
        ordered, reached = np.sort(values), np.arange(1.0, len(values) + 1)
    else:
        kept = np.flatnonzero(weights)
        order = kept[np.argsort(values[kept], kind="stable")]
        ordered, reached = values[order], np.cumsum(weights[order])
        if (weights != np.floor(weights)).any():
            return ordered[np.searchsorted(reached, levels * reached[-1])]
    ranks = (levels * (reached[-1] + 1)).clip(1, reached[-1])
    below, above = (ordered[np.searchsorted(reached, rounded(ranks))] for rounded in (np.floor, np.ceil))
    return np.asarray(below + (ranks - np.floor(ranks)) * (above - below))
