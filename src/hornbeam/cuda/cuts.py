"""The cuts of a matrix on a device. It sorts and summarises; the host cuts, as from any summary."""

from typing import Any

import numpy as np

from hornbeam.binning import summary as summaries
from hornbeam.binning.cuts import Cuts, cuts_from_summaries, whole_weights
from hornbeam.binning.summary import RUN, TALLY, WIDEST_GAP, QuantileSummary, gap_between, key_of
from hornbeam.cuda.launch import Launch, ThreadIndex, across_grid
from hornbeam.cuda.memory import DeviceMirrors, Program
from hornbeam.cuda.tables import DeviceTable, Matrix, cell_at, device_table
from hornbeam.runtime import Array, Record, compiled, select

NO_KEY = -(2**63)  # of NaN


class _KeyArgs(Record):
    """A table, and room for the keys by which its values are sorted."""

    table: DeviceTable
    keys: Any  # (rows,) int64. Sorting and comparing integers is exact, whatever CuPy's flags for floats


@compiled
def _make_keys(args: _KeyArgs, at: ThreadIndex, column: int) -> None:
    for row in across_grid(at, len(args.keys)):
        value = cell_at(args.table, row, column)
        args.keys[row] = select(value == value, key_of(value), NO_KEY)


class GapArgs(Record):
    """Sorted keys, and room for the gaps between neighbours."""

    keys: Any  # ascending
    gaps: Any


@compiled
def _measure_gaps(args: GapArgs, at: ThreadIndex) -> None:
    for index in across_grid(at, len(args.keys)):
        args.gaps[index] = gap_between(args.keys[index - 1], args.keys[index]) if index else WIDEST_GAP


MAKE_KEYS, MEASURE_GAPS = Program((_make_keys,)), Program((_measure_gaps,))


def _key(value: float) -> np.int64:
    """What `_make_keys` gives for a value."""
    magnitude = np.abs(np.float64(value)).view(np.int64)
    return np.int64(NO_KEY if value != value else -magnitude if value < 0 else magnitude)


def _values(keys: Array) -> Array:
    values: Array = np.copysign(np.abs(keys).view(np.float64), keys)
    return values


class DeviceSummarizer:
    """Summarises ranges of a matrix's columns, one at a time."""

    def __init__(self, matrix: Matrix, weights: Array | None) -> None:
        self._device = device = matrix.values.device
        self._keys = device.empty(matrix.rows, np.int64)
        self._make_keys = Launch(MAKE_KEYS, _KeyArgs(device_table(matrix), self._keys), DeviceMirrors(device))
        self._weights = None if weights is None else device.put(weights).view()
        self._total_weight = matrix.rows if weights is None else int(weights.sum())

    def read(self, ranges: Array) -> QuantileSummary:
        return summaries.concatenate([self._summarise(ranges[i : i + 1]) for i in range(len(ranges))])

    def _summarise(self, one_range: Array) -> QuantileSummary:
        column, above, up_to, most = one_range.item()
        self._make_keys.over(len(self._keys), column)
        xp = self._device.xp
        keys, weights = self._keys.view(), self._weights
        chosen = (keys > _key(above)) & (keys <= _key(up_to)) & (keys != 0)
        if weights is None:
            runs, shift = self._runs(xp.sort(keys[chosen]), None, most)
        else:
            rows = xp.flatnonzero(chosen & (weights > 0))
            rows = rows[xp.argsort(keys[rows])]
            runs, shift = self._runs(keys[rows], weights[rows], most)
        tallies = np.zeros(1, TALLY)
        if above != above and up_to == np.inf:
            absent = keys == np.int64(NO_KEY)
            missing = int(xp.count_nonzero(absent))
            weight = missing if weights is None else int((weights * absent).sum())
            tallies[0] = len(self._keys), missing, weight, self._total_weight - weight - runs["weight"].sum()
        return QuantileSummary(runs, np.array([0, len(runs)]), np.array([shift]), tallies)

    def _runs(self, keys: Any, weights: Any, most: int) -> tuple[Array, int]:
        """The runs of ascending keys, and the least shift at which they are at most `most`."""
        device, xp = self._device, self._device.xp
        count = len(keys)
        if count == 0:
            return np.empty(0, RUN), 0
        gaps = device.empty(count, np.int32)
        Launch(MEASURE_GAPS, GapArgs(device.wrap(keys), gaps), DeviceMirrors(device)).over(count)
        gap_counts = device.wrap(xp.bincount(gaps.view(), minlength=WIDEST_GAP + 1)).fetch()
        shift = int(np.count_nonzero(gap_counts[:0:-1].cumsum() > most))
        firsts = xp.flatnonzero(gaps.view() > shift)
        ends = np.append(device.wrap(firsts).fetch()[1:], count)
        lasts = device.put(ends - 1).view()
        runs = np.empty(len(ends), RUN)
        runs["low"], runs["high"] = (_values(device.wrap(keys[each]).fetch()) for each in (firsts, lasts))
        weight_to_end = ends if weights is None else device.wrap(xp.cumsum(weights)[lasts]).fetch()
        runs["weight"] = np.diff(weight_to_end, prepend=0)
        return runs, shift


def find_cuts(matrix: Matrix, categorical: list[int], weights: Array | None, max_bin: int) -> Cuts:
    """The cuts that the host would find for the same values."""
    with matrix.values.device.in_use():
        read = DeviceSummarizer(matrix, whole_weights(weights)).read
        return cuts_from_summaries(read, (matrix.rows, matrix.columns), categorical, max_bin, None)
