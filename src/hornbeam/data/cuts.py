"""Where to cut each column into bins: at every value if there are few, else at exact weighted quantiles."""

import math
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from hornbeam.data import sketch, thresholds
from hornbeam.data.stored import StoredColumns
from hornbeam.runtime import Array, Kernel, Record, compiled
from hornbeam.runtime.team import Team

BYTE_CODES = 256

# A cell's code is 0 if it is missing, and otherwise its bin plus `has_missing`.
FEATURE = np.dtype(
    [
        ("bins", np.int64),
        ("first_edge", np.int64),  # its `bins + 1` edges start here
        ("has_missing", np.int64),
        ("learns_missing", np.int64),  # whether any missing cell is in a row that has weight
        ("categorical", np.int64),
        ("merges_values", np.int64),  # whether it has more values than bins
        ("common_code", np.int64),  # the code that sparse forms leave out
        ("absent_code", np.int64),  # of the cells that a sparse table does not store
        ("other_share", np.float64),  # about what share of rows have another code
    ]
)


class Cuts(NamedTuple):
    features: Array  # FEATURE
    edges: Array  # bin b runs from edge b up to edge b + 1; the last is NaN if no number is high enough
    least_values: Array  # beside each edge, the least value of its bin


class Sorted(Record):
    """Some columns, each in ascending order with NaN last."""

    values: Array
    weights: Array  # int64 for each value, or empty if all are 1
    starts: Array
    total_weight: int
    rows: int
    absent: float
    max_bin: int
    distinct: Array  # scratch: one column's distinct values,
    below: Array  # and the weight below each
    features: Array
    least_values: Array


@compiled
def _count_missing(columns: Sorted, column: int) -> tuple[int, int, int]:
    """Where a column's NaNs start, their weight, and the weight of the cells that are not stored."""
    first, end = columns.starts[column], columns.starts[column + 1]
    stored_weight = end - first
    present = end
    while present > first and columns.values[present - 1] != columns.values[present - 1]:
        present -= 1
    missing_weight = end - present
    if len(columns.weights):
        stored_weight = missing_weight = 0
        for index in range(first, end):
            stored_weight += columns.weights[index]
            missing_weight += columns.weights[index] * (index >= present)
    return present, missing_weight, columns.total_weight - stored_weight


@compiled
def _list_distinct(columns: Sorted, first: int, end: int, zero_weight: int) -> int:
    """Fill `distinct` and `below`, with the zeros that are not stored among them, and return the count."""
    values, count, total, last = columns.values, 0, 0, math.nan
    # Values that float32 merges are told apart only if their gap means something, unlike 0.3 and 0.1 + 0.2.
    noise = min(0.5, 2.0**-16 * (np.float64(values[end - 1]) - values[first])) if end > first else 0.0
    index = first
    while index < end or zero_weight:
        if zero_weight and (index == end or values[index] >= 0):
            value, weight, zero_weight = 0.0, zero_weight, 0
        else:
            value = np.float64(values[index])
            weight = columns.weights[index] if len(columns.weights) else 1
            index += 1
        if weight and (np.float32(value) != np.float32(last) or (value != last and value - last >= noise)):
            columns.distinct[count], columns.below[count], last = value, total, value
            count += 1
        total += weight
    columns.below[count] = total
    return count


@compiled
def _cut_columns(columns: Sorted) -> int:
    edge, distinct, below = 0, columns.distinct, columns.below
    for column in range(len(columns.features)):
        feature, first = columns.features[column], columns.starts[column]
        present, missing_weight, absent_weight = _count_missing(columns, column)
        absent_cells = columns.rows - (columns.starts[column + 1] - first)
        feature.has_missing = present < columns.starts[column + 1]
        if columns.absent != 0:
            feature.has_missing |= absent_cells > 0
            missing_weight, absent_weight = missing_weight + absent_weight, 0
        feature.learns_missing = missing_weight > 0
        bins = _list_distinct(columns, first, present, absent_weight)
        if bins == 0:
            bins, distinct[0], below[1] = 1, 0.0, 0
        largest = distinct[bins - 1]
        if bins > columns.max_bin and not feature.categorical:
            feature.merges_values = 1
            spared = columns.max_bin == BYTE_CODES and missing_weight > 0
            bins = sketch.prune(distinct, below, bins, columns.max_bin - spared)
        common_weight = missing_weight
        for index in range(bins):
            columns.least_values[edge + index] = distinct[index]
            if below[index + 1] - below[index] > common_weight:
                feature.common_code, common_weight = (
                    index + feature.has_missing,
                    below[index + 1] - below[index],
                )
        columns.least_values[edge + bins] = largest
        feature.bins, feature.other_share = bins, 1 - common_weight / columns.total_weight
        edge += bins + 1
    return edge


def whole_weights(weights: Array) -> Array:
    """Weights as integers, whose sums do not depend on order. Whole weights stay as they are."""
    room = 2.0 ** (sketch.WEIGHT_BITS - int(np.count_nonzero(weights)).bit_length())
    if weights.max() < room and (weights == np.rint(weights)).all():
        return weights.astype(np.int64)
    return np.ceil(weights / weights.max() * room).astype(np.int64)


class _Cutter:
    """Cuts chunks of columns, on any thread."""

    def __init__(
        self, stored: StoredColumns, features: Array, weights: Array | None, max_bin: int, threads: int
    ) -> None:
        self._stored, self._features, self._max_bin = stored, features, max_bin
        self._weights = None if weights is None else whole_weights(weights)
        self._total_weight = stored.rows if self._weights is None else int(self._weights.sum())
        self.chunks = stored.chunks(threads)
        cells = max(stored.starts[chunk.stop] - stored.starts[chunk.start] for chunk in self.chunks)
        self._longest = int(np.diff(stored.starts).max()) + 2
        # Allocated here, in one piece: memory that another thread allocates tends to stay with the process.
        words = 2 * self._longest + cells * stored.table.values.itemsize // 8 + 1
        self._idle: SimpleQueue[Array] = SimpleQueue()
        for scratch in np.empty((min(threads, len(self.chunks)), words)):
            self._idle.put(scratch)

    def __call__(self, chunk: slice) -> Array:
        stored, scratch = self._stored, self._idle.get()
        try:
            distinct, below, room = np.split(scratch, [self._longest, 2 * self._longest])
            values, starts, weights = stored.sorted(
                chunk, self._weights, room.view(stored.table.values.dtype)
            )
            lengths, features = np.diff(starts) + 1, self._features[chunk]
            edges = np.where(features["categorical"], lengths, np.minimum(lengths, self._max_bin)) + 1
            facts = self._total_weight, stored.rows, stored.absent, self._max_bin
            least_values = np.empty(int(edges.sum()))
            columns = Sorted(
                values, weights, starts, *facts, distinct, below.view(np.int64), features, least_values
            )
            return least_values[: Kernel(_cut_columns, columns)()].copy()
        finally:
            self._idle.put(scratch)


def edges_below(values: Array, previous: Array) -> Array:
    """Thresholds between each value and a lesser one: ordinary ones, wherever float32 tells them apart."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
        return np.where(rounded > previous.astype(np.float32), thresholds.from_float32(rounded), values)


def _edges(features: Array, least_values: Array) -> Array:
    tops, values = features["first_edge"] + features["bins"], least_values.copy()
    largest = least_values[tops]
    with np.errstate(over="ignore", invalid="ignore"):
        values[tops] = largest + (np.abs(largest) + 1e-5)
    previous = np.roll(least_values, 1)
    previous[tops] = largest
    edges = edges_below(values, previous)
    edges[features["first_edge"]] = -np.inf
    edges[tops[~np.isfinite(values[tops])]] = np.nan
    return edges


def find_cuts(
    stored: StoredColumns, categorical: list[int], weights: Array | None, max_bin: int, team: Team
) -> Cuts:
    features = np.zeros(stored.columns, FEATURE)
    features["categorical"][categorical] = 1
    cutter = _Cutter(stored, features, weights, max_bin, team.size)
    least_values = np.concatenate(team.map(cutter, cutter.chunks))
    features["first_edge"][1:] = np.cumsum(features["bins"] + 1)[:-1]
    return Cuts(features, _edges(features, least_values), least_values)
