"""Turning a block of rows into the small integers that decide a forest's splits.

A value's rank is how many of the forest's thresholds on its column it has reached, so a split becomes
`rank > cut` on bytes. A *ladder* is up to 255 such thresholds; a column with more has several. A ladder
fills one *slot* in which NaN ranks lowest, or one in which it ranks highest, or both, and a split reads
the slot that sends NaN its way. A categorical column's slot holds `code_of` its values.

Ranks are kept in tiles of `TILE` rows, slot after slot, and are stored less 128 to suit signed comparisons.
"""

from typing import Any

import numpy as np

from hornbeam.data.table import Dense, Table
from hornbeam.data.thresholds import to_float32
from hornbeam.inference import call_args
from hornbeam.inference.call_args import RANKER, RANKS
from hornbeam.inference.flat_forest import FlatForest, code_of, has_categories, split_nodes
from hornbeam.runtime import Array, Kernel, Record, aligned, compiled, machine, select, simd

TILE = 128
RUNGS = 255
FAN = 16  # for a lone value, one comparison finds a group of this many rungs, and another the rank
LOWEST, HIGHEST = -128, 127
STRIP = 32  # rows of a dense table ranked at once
SHORT_LADDER, STRIDE = 40, 8

LADDER = np.dtype(
    [(name, np.int64) for name in ("column", "first", "count", "slot", "twin_slot", "twin_of_nan")]
)  # a count of 0 is categorical


class Ranker(Record):
    ladders: Array  # LADDER, by column
    rungs: Array  # for each ladder, the last threshold of each group and then the groups; padded with NaN
    ladder_starts: Array  # sparse tables only: where each column's ladders start
    like_ranks: Array
    open_table: Any
    rank_tile: Any


@compiled
def _count_rungs(values: Any, rungs: Array, count: int, stride: int) -> Any:
    """For each lane, how many it has reached of every `stride`-th of the first `count` rungs."""
    reached, rung = simd.splat(np.int32(0), STRIP), stride - 1
    while rung < count:
        reached += simd.convert(values >= rungs[rung], np.int32)
        rung += stride
    return reached


@compiled
def _refine(lane: int, ranks: Array, values: Array, rungs: Array) -> None:
    ranks[lane] += machine.count_bits(simd.bits(simd.load(rungs, ranks[lane], STRIDE) <= values[lane]))


@compiled
def _rank_strip(ladder: Any, rungs: Array, values: Array, ranks: Array, tile: Array) -> None:
    """Climb a long ladder in strides, all rows together, and then finish each row with one comparison."""
    strip, stride = simd.load(values, 0, STRIP), select(ladder.count > SHORT_LADDER, STRIDE, 1)
    simd.store(ranks, 0, _count_rungs(strip, rungs, ladder.count, stride) * stride)
    if stride > 1:
        for first in range(0, STRIP, 4):
            machine.unrolled(_refine, 4, 4, (ranks[first:], values[first:], rungs))
    rank = simd.load(ranks, 0, STRIP) + LOWEST
    simd.store(tile, ladder.slot * TILE, simd.convert(rank, tile))
    simd.store(
        tile, ladder.twin_slot * TILE, simd.convert(select(strip != strip, ladder.twin_of_nan, rank), tile)
    )


@compiled
def _rank_dense(job: Ranker, table: Any, first_row: int, count: int, tile: Array) -> None:
    cells, row_stride, column_stride = table
    places, ranks = machine.on_stack(np.int64, STRIP), machine.on_stack(np.int32, STRIP)
    values = machine.on_stack(cells, STRIP)
    for row in range(0, count, STRIP):
        for lane in range(STRIP):
            places[lane] = (first_row + min(row + lane, count - 1)) * row_stride
        for ladder in job.ladders:
            # Read ahead through the next strip in memory order, whichever way the table is laid out.
            ahead = places[0] + STRIP * row_stride + ladder.column * max(column_stride, STRIP)
            machine.prefetch(cells, ahead)
            machine.prefetch(cells, ahead + STRIP // 2)
            simd.store(values, 0, simd.gather(cells[ladder.column * column_stride :], places, 0, 1, STRIP))
            if ladder.count:
                _rank_strip(ladder, job.rungs[ladder.first + FAN :], values, ranks, tile[row:])
            else:
                for lane in range(STRIP):
                    tile[ladder.slot * TILE + row + lane] = code_of(values[lane])


@compiled
def _reached(value: float, rungs: Array, first: int) -> int:
    return machine.count_bits(simd.bits(simd.load(rungs, first, FAN) <= value))


@compiled
def _rank(value: float, rungs: Array, count: int) -> int:
    if count == 0:
        return code_of(value)
    group = _reached(value, rungs, 0)
    return LOWEST + FAN * group + _reached(value, rungs, FAN + FAN * group)


@compiled
def _rank_sparse(job: Ranker, table: Any, first_row: int, count: int, tile: Array) -> None:
    values, column_of, row_starts, absent = table
    for ladder in job.ladders:
        rank = _rank(absent, job.rungs[ladder.first :], ladder.count)
        tile[ladder.slot * TILE :][:TILE] = rank
        tile[ladder.twin_slot * TILE :][:TILE] = select(absent != absent, ladder.twin_of_nan, rank)
    starts = job.ladder_starts
    for row in range(count):
        for entry in range(row_starts[first_row + row], row_starts[first_row + row + 1]):
            column, value = min(column_of[entry], len(starts) - 2), values[entry]
            for ladder in job.ladders[starts[column] : starts[column + 1]]:
                tile[ladder.slot * TILE + row] = rank = _rank(value, job.rungs[ladder.first :], ladder.count)
                tile[ladder.twin_slot * TILE + row] = select(value != value, ladder.twin_of_nan, rank)


@compiled
def _rank_block(job: Ranker, request_id: int, first_row: int, end_row: int, thread: int) -> None:
    request = machine.borrow(request_id, np.int64)
    table, tiles = job.open_table(request, job.rungs), machine.borrow(request[RANKS], job.like_ranks)[thread]
    for tile in range((end_row - first_row + TILE - 1) // TILE):
        row = first_row + tile * TILE
        job.rank_tile(job, table, row, min(TILE, end_row - row), tiles[tile])


class Ranking:
    """The ladders of a forest, and for each of its `splits` the slot to read and the cut to exceed."""

    def __init__(self, flat: FlatForest) -> None:
        self.like_ranks = np.empty((0, 0, 0), np.int32 if has_categories(flat) else np.int8)
        self.splits = split_nodes(flat)
        steps = flat.steps[self.splits]
        categorical = steps["limit"] != 0
        # Sort and number the distinct (column, kind, threshold), then cut each column's run into ladders.
        thresholds, order = np.unique(np.where(categorical, 0, steps["threshold"]), return_inverse=True)
        kinds = 2 * steps["feature"].astype(np.int64) + categorical
        rungs, rung_of = np.unique(kinds * len(thresholds) + order, return_inverse=True)
        kind, order = np.divmod(rungs, len(thresholds))
        height = (np.arange(len(rungs)) - np.searchsorted(kind, kind)) % RUNGS
        ladder_of, feet = np.cumsum(height == 0) - 1, np.flatnonzero(height == 0)
        self.cuts = height[rung_of] + LOWEST
        self._ladders = np.zeros(len(feet), LADDER)
        self._ladders["column"] = kind[feet] // 2
        self._place_rungs(thresholds[order], ladder_of, height, kind[feet] % 2 == 1)
        self.slots = self._place_slots(ladder_of[rung_of], (steps["missing"] != steps["left"]) & ~categorical)
        self._kernels: dict[Any, Kernel] = {}

    def _place_rungs(self, thresholds: Array, ladder_of: Array, height: Array, categorical: Array) -> None:
        counts = np.bincount(ladder_of)
        firsts = FAN * np.concatenate([[0], np.cumsum(counts // FAN + 2)])
        self._ladders["first"], self._ladders["count"] = firsts[:-1], np.where(categorical, 0, counts)
        self._rungs = np.full(firsts[-1], np.nan)
        self._rungs[firsts[ladder_of] + FAN + height] = thresholds
        last = height % FAN == FAN - 1
        self._rungs[firsts[ladder_of[last]] + height[last] // FAN] = thresholds[last]

    def _place_slots(self, ladder_of: Array, nan_goes_right: Array) -> Array:
        ladders = self._ladders
        wanted = np.zeros((len(ladders), 2), bool)
        wanted[ladder_of, nan_goes_right.view(np.uint8)] = True
        ladders["twin_slot"] = np.cumsum(wanted.sum(axis=1)) - 1
        ladders["slot"] = ladders["twin_slot"] - wanted.all(axis=1)
        ladders["twin_of_nan"] = np.where(wanted[:, 1], HIGHEST, np.where(ladders["count"], LOWEST, 0))
        self.tile_size = TILE * max(1, int(wanted.sum()))
        return np.where(nan_goes_right, ladders["twin_slot"][ladder_of], ladders["slot"][ladder_of])

    def row_cost(self, table: Table) -> float:
        """About how many nanoseconds ranking takes a row."""
        if isinstance(table, Dense):
            return len(self._ladders)
        entries = int(table.row_starts[-1] - table.row_starts[0])
        return 5 * (entries + len(self._ladders)) / table.rows + 0.05 * len(self._ladders)

    def equip(self, request: Array, table: Table, threads: int, tiles: int) -> Array:
        """Let `request[RANKER]` rank blocks of `table` into the array returned, which the caller keeps."""
        kind = type(table), table.values.dtype
        kernel = self._kernels.get(kind) or self._kernels.setdefault(kind, self._kernel_for(table))
        # Kernels read rows past a block's end, where any byte will do but a code must not be negative.
        ranks = aligned(
            (threads, tiles, self.tile_size), self.like_ranks.dtype, zeroed=self.like_ranks.itemsize > 1
        )
        request[RANKER], request[RANKS] = kernel.__index__(), id(ranks)
        return ranks

    def _kernel_for(self, table: Table) -> Kernel:
        rungs = aligned(len(self._rungs), table.values.dtype)
        rungs[:] = to_float32(self._rungs) if rungs.dtype == np.float32 else self._rungs
        columns = self._ladders["column"]
        if isinstance(table, Dense):
            starts, reading = np.empty(0, np.int32), (call_args.open_dense, _rank_dense)
        else:
            starts = np.searchsorted(columns, np.arange(columns.max(initial=0) + 3)).astype(np.int32)
            reading = call_args.open_sparse, _rank_sparse
        return Kernel(_rank_block, Ranker(self._ladders, rungs, starts, self.like_ranks, *reading))
