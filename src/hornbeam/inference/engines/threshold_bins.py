"""Turning a block of rows into the small integers that decide a forest's splits.

A value's *bin* is how many of the forest's thresholds on its column it has reached, so a split becomes
`bin > cut` on bytes. A *lookup* is a sorted table of up to 255 such thresholds; a column with more has
several. A lookup fills one *slot* in which NaN has the lowest bin, or one in which it has the highest, or
both, and a split reads the slot that sends NaN its way. A categorical column's slot holds codes.

Bins are kept in *tiles* of `TILE` rows, slot after slot, and are stored less 128 to suit signed comparisons.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from hornbeam.data.table import Dense, Table
from hornbeam.data.thresholds import to_float32
from hornbeam.inference.call_args import CallArgs, CallReader, DenseView, SparseView, call_reader
from hornbeam.inference.flat_forest import FlatForest, code_of, has_categories, split_nodes
from hornbeam.runtime import Array, Kernel, Record, aligned, compiled, machine, select, simd

TILE = 128
MAX_THRESHOLDS = 255  # of a lookup
FAN = 16  # for a lone value, one comparison finds a group of this many thresholds, and another the bin
LOWEST, HIGHEST = -128, 127
STRIP = 32  # rows of a dense table binned at once
SHORT_LOOKUP, STRIDE = 40, 8

# A count of 0 is categorical. NaN gets `nan_bin` in `nan_high_slot`, which is `slot` if one slot is enough.
LOOKUP = np.dtype(
    [(name, np.int64) for name in ("column", "first", "count", "slot", "nan_high_slot", "nan_bin")]
)


class _BinningArgs(Record):
    """A forest's thresholds by column, and the reader of the table whose values are binned by them."""

    lookups: Array  # LOOKUP, by column
    thresholds: Array  # for each lookup, the last of each group and then the groups; padded with NaN
    lookup_starts: Array  # sparse tables only: where each column's lookups start
    reader: CallReader
    like_tiles: Array
    bin_tile: Callable[..., None]


@compiled
def _count_reached(values: Any, thresholds: Array, count: int, stride: int) -> Any:
    """For each lane, how many it has reached of every `stride`-th of the first `count` thresholds."""
    reached = simd.splat(np.int32(0), STRIP)
    index = stride - 1
    while index < count:
        reached += simd.convert(values >= thresholds[index], np.int32)
        index += stride
    return reached


@compiled
def _refine(lane: int, bins: Array, values: Array, thresholds: Array) -> None:
    bins[lane] += machine.count_bits(simd.bits(simd.load(thresholds, bins[lane], STRIDE) <= values[lane]))


@compiled
def _bin_strip(lookup: Any, thresholds: Array, values: Array, bins: Array, tile: Array) -> None:
    """Search a long lookup in strides, all rows together, and then finish each row with one comparison."""
    strip = simd.load(values, 0, STRIP)
    stride = select(lookup.count > SHORT_LOOKUP, STRIDE, 1)
    simd.store(bins, 0, _count_reached(strip, thresholds, lookup.count, stride) * stride)
    if stride > 1:
        for first in range(0, STRIP, 4):
            machine.unrolled(_refine, 4, 4, (bins[first:], values[first:], thresholds))
    nan_low = simd.load(bins, 0, STRIP) + LOWEST
    simd.store(tile, lookup.slot * TILE, simd.convert(nan_low, tile))
    nan_high = select(strip != strip, lookup.nan_bin, nan_low)
    simd.store(tile, lookup.nan_high_slot * TILE, simd.convert(nan_high, tile))


@compiled
def _bin_dense(args: _BinningArgs, table: DenseView, first_row: int, count: int, tile: Array) -> None:
    cells, row_stride, column_stride = table
    offsets, bins = machine.on_stack(np.int64, STRIP), machine.on_stack(np.int32, STRIP)
    values = machine.on_stack(cells, STRIP)
    for row in range(0, count, STRIP):
        for lane in range(STRIP):
            offsets[lane] = (first_row + min(row + lane, count - 1)) * row_stride
        for lookup in args.lookups:
            # Read ahead through the next strip in memory order, whichever way the table is laid out.
            ahead = offsets[0] + STRIP * row_stride + lookup.column * max(column_stride, STRIP)
            machine.prefetch(cells, ahead)
            machine.prefetch(cells, ahead + STRIP // 2)
            simd.store(values, 0, simd.gather(cells[lookup.column * column_stride :], offsets, 0, 1, STRIP))
            if lookup.count:
                _bin_strip(lookup, args.thresholds[lookup.first + FAN :], values, bins, tile[row:])
            else:
                for lane in range(STRIP):
                    tile[lookup.slot * TILE + row + lane] = code_of(values[lane])


@compiled
def _reached(value: float, thresholds: Array, first: int) -> int:
    return machine.count_bits(simd.bits(simd.load(thresholds, first, FAN) <= value))


@compiled
def _bin_of(value: float, thresholds: Array, count: int) -> int:
    if count == 0:
        return code_of(value)
    group = _reached(value, thresholds, 0)
    return LOWEST + FAN * group + _reached(value, thresholds, FAN + FAN * group)


@compiled
def _bin_sparse(args: _BinningArgs, table: SparseView, first_row: int, count: int, tile: Array) -> None:
    values, column_of, row_starts, absent = table
    for lookup in args.lookups:
        bin_ = _bin_of(absent, args.thresholds[lookup.first :], lookup.count)
        tile[lookup.slot * TILE :][:TILE] = bin_
        tile[lookup.nan_high_slot * TILE :][:TILE] = select(absent != absent, lookup.nan_bin, bin_)
    starts = args.lookup_starts
    for row in range(count):
        for entry in range(row_starts[first_row + row], row_starts[first_row + row + 1]):
            column, value = min(column_of[entry], len(starts) - 2), values[entry]
            for lookup in args.lookups[starts[column] : starts[column + 1]]:
                bin_ = _bin_of(value, args.thresholds[lookup.first :], lookup.count)
                tile[lookup.slot * TILE + row] = bin_
                tile[lookup.nan_high_slot * TILE + row] = select(value != value, lookup.nan_bin, bin_)


@compiled
def _bin_block(args: _BinningArgs, call_id: int, first_row: int, end_row: int, thread: int) -> None:
    call = machine.borrow(call_id, args.reader.like_call)[0]
    table = args.reader.open_table(call, args.reader.like_cells)
    tiles = machine.borrow(call.tiles, args.like_tiles)[thread]
    for tile in range((end_row - first_row + TILE - 1) // TILE):
        row = first_row + tile * TILE
        args.bin_tile(args, table, row, min(TILE, end_row - row), tiles[tile])


def _kernel_for(
    lookups: Array, thresholds: Array, like_tiles: Array, is_dense: bool, dtype: np.dtype
) -> Kernel:
    own = aligned(len(thresholds), dtype)
    own[:] = to_float32(thresholds) if dtype == np.float32 else thresholds
    columns = np.arange(0 if is_dense else lookups["column"].max(initial=0) + 3)
    args = _BinningArgs(
        lookups=lookups,
        thresholds=own,
        lookup_starts=np.searchsorted(lookups["column"], columns).astype(np.int32),
        reader=call_reader(is_dense, dtype),
        like_tiles=like_tiles,
        bin_tile=_bin_dense if is_dense else _bin_sparse,
    )
    return Kernel(_bin_block, args)


class ThresholdBins:
    """A forest's lookups, and for each of its `splits` the offset in a tile to read and the cut to exceed."""

    def __init__(self, flat: FlatForest) -> None:
        self.like_tiles = np.empty((0, 0, 0), np.int32 if has_categories(flat) else np.int8)
        self.splits = split_nodes(flat)
        nodes = flat.nodes[self.splits]
        categorical = nodes["limit"] != 0
        # Sort and number the distinct tests (column, kind, threshold), then cut each column's into lookups.
        values, value_of = np.unique(np.where(categorical, 0, nodes["threshold"]), return_inverse=True)
        kinds = 2 * nodes["feature"].astype(np.int64) + categorical
        tests, test_of = np.unique(kinds * len(values) + value_of, return_inverse=True)
        kinds, value_of = np.divmod(tests, len(values))
        positions = (np.arange(len(tests)) - np.searchsorted(kinds, kinds)) % MAX_THRESHOLDS
        lookup_of = np.cumsum(positions == 0) - 1
        self.cuts = positions[test_of] + LOWEST
        self._lookups = lookups = np.zeros(np.count_nonzero(positions == 0), LOOKUP)
        lookups["column"], is_set = np.divmod(kinds[positions == 0], 2)
        thresholds = self._lay_out(values[value_of], lookup_of, positions, is_set)
        nan_goes_right = (nodes["missing"] != nodes["left"]) & ~categorical
        self.offsets = TILE * self._assign_slots(lookup_of[test_of], nan_goes_right)
        self._kernel_for = cache(partial(_kernel_for, lookups, thresholds, self.like_tiles))

    def _lay_out(self, values: Array, lookup_of: Array, positions: Array, is_set: Array) -> Array:
        """Give each lookup its `first` and `count`, and return the thresholds as the kernel reads them."""
        counts = np.bincount(lookup_of)
        firsts = FAN * np.concatenate([[0], np.cumsum(counts // FAN + 2)])
        self._lookups["first"], self._lookups["count"] = firsts[:-1], np.where(is_set, 0, counts)
        thresholds = np.full(firsts[-1], np.nan)
        thresholds[firsts[lookup_of] + FAN + positions] = values
        last = positions % FAN == FAN - 1
        thresholds[firsts[lookup_of[last]] + positions[last] // FAN] = values[last]
        return thresholds

    def _assign_slots(self, lookup_of: Array, nan_goes_right: Array) -> Array:
        """Give each lookup the slots that its splits want, and return each split's."""
        lookups = self._lookups
        wanted = np.zeros((len(lookups), 2), bool)
        wanted[lookup_of, nan_goes_right.view(np.uint8)] = True
        lookups["nan_high_slot"] = np.cumsum(wanted.sum(axis=1)) - 1
        lookups["slot"] = lookups["nan_high_slot"] - wanted.all(axis=1)
        lookups["nan_bin"] = np.where(wanted[:, 1], HIGHEST, np.where(lookups["count"], LOWEST, 0))
        self.tile_size = TILE * max(1, int(wanted.sum()))
        return np.where(nan_goes_right, lookups["nan_high_slot"][lookup_of], lookups["slot"][lookup_of])

    def row_cost(self, table: Table) -> float:
        """About how many nanoseconds binning takes a row."""
        if isinstance(table, Dense):
            return len(self._lookups)
        entries = int(table.row_starts[-1] - table.row_starts[0])
        return 5 * (entries + len(self._lookups)) / table.rows + 0.05 * len(self._lookups)

    def lend_to(self, call: CallArgs, table: Table, threads: int, tiles: int) -> None:
        """Give a call so many `tiles` for each thread, and the kernel `bin_block` that fills them."""
        call.lend("bin_block", self._kernel_for(type(table) is Dense, table.values.dtype))
        # Kernels read rows past a block's end, where any byte will do but a code must not be negative.
        dtype = self.like_tiles.dtype
        call.lend("tiles", aligned((threads, tiles, self.tile_size), dtype, zeroed=dtype.itemsize > 1))
