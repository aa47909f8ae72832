"""Summing a node's quantized gradients into a histogram.

Packed values are added as integers in a small scratch area, which is *flushed* into float64 before it can
overflow. Every float is a whole number of units, so float sums are exact too. A histogram is cumulative: a
cell holds the sum over its code and all lower ones, which is what a split there would send left.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.binning.cuts import BYTE_CODES
from hornbeam.binning.histogram_layout import BLOCK_LANES, MAX_GROUP_COLUMNS, HistogramLayout, column_cell
from hornbeam.binning.row_major import RowMajorBins
from hornbeam.runtime import Array, Kernel, Record, compiled, machine, select, simd
from hornbeam.tree.partition import SAMPLED, NodeRows, rows_of
from hornbeam.tree.quantize import PackedGradients, unpack
from hornbeam.tree.splits.histogram_pool import HistogramPool, origin_of
from hornbeam.tree.weights import RowWeights

ROWS_AHEAD = 15
HALF, RUN = MAX_GROUP_COLUMNS // 2, 1024
RUN_BYTES = HALF * RUN
CACHED_CELLS = 22 * BYTE_CODES
MAX_GROUP_QUADS = MAX_GROUP_COLUMNS // 4


class HistogramWork(Record):
    """The memory in which one tree's histograms are summed."""

    pool: HistogramPool
    scratch: Array  # (threads, cells) zeros, between uses
    tree_columns: Array  # for each group, a bit for each byte column that this tree may split on


class HistogramArgs(Record):
    """All that summing a histogram reads, for the rows in memory or for one page."""

    work: HistogramWork
    layout: HistogramLayout
    bins: RowMajorBins
    rows: NodeRows
    packed: PackedGradients
    int_weights: Array
    has_copies: int  # whether any of those is above 1


def histogram_args(
    work: HistogramWork,
    layout: HistogramLayout,
    bins: RowMajorBins,
    rows: NodeRows,
    packed: PackedGradients,
    weights: RowWeights,
) -> HistogramArgs:
    return HistogramArgs(
        work=work,
        layout=layout,
        bins=bins,
        rows=rows,
        packed=packed,
        int_weights=weights.int_weights,
        has_copies=weights.int_max > 1,
    )


@compiled
def _add_two_codes(cells: Array, codes: int, value: int) -> None:
    cells[BLOCK_LANES * (codes & 0xFF)] += value
    cells[BLOCK_LANES * (codes >> 8 & 0xFF) + 1] += value


@compiled
def _add_four_codes(quad: int, scratch: Array, quads: Array, value: int) -> None:
    codes, cells = quads[quad], scratch[column_cell(4 * quad) :]
    _add_two_codes(cells, codes, value)
    _add_two_codes(cells[2:], codes >> 16, value)


@compiled
def _add_row(scratch: Array, codes: Array, columns: int, value: int) -> None:
    """Add a row's value to its cell in each byte column. An odd count of those uses a spare lane.

    Loads and stores limit this loop, so codes are read four at once.
    """
    quads, whole = simd.reinterpret(codes, np.uint32), (columns + 1) >> 2
    machine.unrolled(_add_four_codes, whole, MAX_GROUP_QUADS, (scratch, quads, value))
    if (columns + 1) & 2:
        _add_two_codes(scratch[column_cell(4 * whole) :], quads[whole], value)


@compiled
def _add_chosen(scratch: Array, codes: Array, chosen: int, value: int) -> None:
    while chosen:
        column = machine.lowest_bit(chosen)
        scratch[column_cell(column) + BLOCK_LANES * codes[column]] += value
        chosen &= chosen - 1


@compiled
def _add_cell(index: int, scratch: Array, cells: Array, value: int) -> None:
    scratch[cells[index]] += value


@compiled
def _add_cells(scratch: Array, cells: Array, count: int, value: int) -> None:
    machine.unrolled(_add_cell, count, BLOCK_LANES, (scratch, cells, value))


@compiled
def _value_of(codes: Array, stride: int, rows: Array, index: int, packed: Array) -> int:
    """The packed value of `rows[index]`. A later row's value and codes start to load."""
    ahead = rows[min(index + ROWS_AHEAD, len(rows) - 1)]
    machine.prefetch(codes, ahead * stride)
    machine.prefetch(packed, ahead)
    value: int = packed[rows[index]]
    return value


@compiled
def _add_even_rows(
    add_row: Callable[..., None],
    columns: int,
    codes: Array,
    stride: int,
    rows: Array,
    packed: Array,
    scratch: Array,
) -> int:
    """Add rows whose codes lie `stride` apart, each by `add_row`. Returns the sum of their values."""
    total = 0
    for index in range(len(rows)):
        value = _value_of(codes, stride, rows, index, packed)
        add_row(scratch, codes[rows[index] * stride :], columns, value)
        total += value
    return total


@compiled
def _add_by_halves(columns: int, codes: Array, rows: Array, packed: Array, scratch: Array) -> int:
    """Add rows whose cells overfill the nearest cache: a run's later columns wait for its earlier ones."""
    later_codes, later_values = machine.on_stack(np.uint8, RUN_BYTES), machine.on_stack(np.int64, RUN)
    total = 0
    for first in range(0, len(rows), RUN):
        count = min(RUN, len(rows) - first)
        for index in range(count):
            value = later_values[index] = _value_of(codes, MAX_GROUP_COLUMNS, rows, first + index, packed)
            own = codes[rows[first + index] * MAX_GROUP_COLUMNS :]
            simd.store(later_codes, index * HALF, simd.load(own, HALF, HALF))
            _add_row(scratch, own, HALF, value)
            total += value
        for index in range(count):
            _add_row(
                scratch[column_cell(HALF) :], later_codes[index * HALF :], columns - HALF, later_values[index]
            )
    return total


@compiled
def _add_lists(starts: Array, cells: Array, rows: Array, packed: Array, scratch: Array) -> int:
    """Add rows that each have a list of cells. Returns the sum of their values."""
    total = 0
    for index in range(len(rows)):
        ahead = rows[min(index + ROWS_AHEAD, len(rows) - 1)]
        machine.prefetch(starts, ahead)
        machine.prefetch(packed, ahead)
        soon = starts[rows[min(index + ROWS_AHEAD // 3, len(rows) - 1)]]
        machine.prefetch(cells, soon)
        machine.prefetch(cells, soon + 16)
        value, entry, end = packed[rows[index]], starts[rows[index]], starts[rows[index] + 1]
        total += value
        while entry + 4 <= end:
            first, second, third, fourth = cells[entry], cells[entry + 1], cells[entry + 2], cells[entry + 3]
            scratch[first] += value
            scratch[second] += value
            scratch[third] += value
            scratch[fourth] += value
            entry += 4
        for cell in cells[entry:end]:
            scratch[cell] += value
    return total


@compiled
def _unfold_bundles(links: Array, scratch: Array) -> None:
    """Move each bundle's sums to the cells of the two features that share it."""
    for link in range(len(links)):
        value = scratch[links[link, 0]]
        scratch[links[link, 1]] += value
        scratch[links[link, 2]] += value
        scratch[links[link, 0]] = 0


@compiled
def _add_rows(args: HistogramArgs, number: int, rows: Array, packed: Array, scratch: Array) -> int:
    """Add the rows' packed values to their cells of a group, and return the sum of those values."""
    group, chosen = args.layout.groups[number], args.work.tree_columns[number]
    if group.columns == 0:
        starts, cells = args.bins.list_starts[group.offset], args.bins.listed_cells
        if group.row_cells:
            return _add_even_rows(
                _add_cells, group.row_cells, cells[starts[0] :], group.row_cells, rows, packed, scratch
            )
        return _add_lists(starts, cells, rows, packed, scratch)
    codes = args.bins.bytes_[group.offset :]
    if 2 * machine.count_bits(chosen) < group.columns:
        return _add_even_rows(_add_chosen, chosen, codes, group.row_bytes, rows, packed, scratch)
    if group.columns > HALF and group.cells > CACHED_CELLS:
        return _add_by_halves(group.columns, codes, rows, packed, scratch)
    return _add_even_rows(_add_row, group.columns, codes, group.row_bytes, rows, packed, scratch)


@compiled
def _restore_common(cells: Array, common_codes: Any, total: int) -> None:
    """Give each lane's common code whatever the other codes leave of the total."""
    left_out = simd.splat(total, BLOCK_LANES)
    for cell in range(0, len(cells), BLOCK_LANES):
        left_out -= simd.load(cells, cell, BLOCK_LANES)
    for code in range(simd.smallest(common_codes), simd.largest(common_codes) + 1):
        restored = select(common_codes == code, left_out, 0)
        simd.store(cells, code * BLOCK_LANES, simd.load(cells, code * BLOCK_LANES, BLOCK_LANES) + restored)


@compiled
def _flush_block(cells: Array, plane: Any, grads: Array, hessians: Array, adds: bool) -> None:
    """Move a block of scratch cells into cumulative floats, and clear it."""
    running, grad_unit, hess_unit = simd.splat(0, BLOCK_LANES), plane.grad_unit, plane.hess_unit
    for cell in range(0, len(cells), BLOCK_LANES):
        running += simd.load(cells, cell, BLOCK_LANES)
        simd.store(cells, cell, simd.splat(0, BLOCK_LANES))
        grad, hess = unpack(running, grad_unit, hess_unit)
        if adds:
            grad += simd.load(grads, cell, BLOCK_LANES)
            hess += simd.load(hessians, cell, BLOCK_LANES)
        simd.store(grads, cell, grad)
        simd.store(hessians, cell, hess)


@compiled
def _flush(
    layout: HistogramLayout,
    group: Any,
    scratch: Array,
    total: int,
    plane: Any,
    sums: tuple[Array, Array],
    adds: bool,
) -> None:
    """Move the scratch area, to which values summing to `total` were added, into a pair of channels."""
    _unfold_bundles(layout.links[group.first_link : group.end_link], scratch)
    if group.columns & 1:
        scratch[column_cell(group.columns)] = 0  # the spare lane
    for number in range(group.first_block, group.end_block):
        block = layout.blocks[number]
        cells = scratch[block.in_scratch : block.in_scratch + block.end - block.first]
        if block.leaves_out_common:
            _restore_common(
                cells, simd.load(layout.lane_common_codes, number * BLOCK_LANES, BLOCK_LANES), total
            )
        _flush_block(cells, plane, sums[0][block.first :], sums[1][block.first :], adds)


@compiled
def _rows_that_fit(args: HistogramArgs, rows: Array, room: int) -> tuple[int, int]:
    """How many of the rows can be added without overflow, and the room left after them."""
    if not args.has_copies:
        return min(len(rows), room), room - min(len(rows), room)
    count = 0
    while count < len(rows) and args.int_weights[rows[count]] <= room:
        room -= args.int_weights[rows[count]]
        count += 1
    return count, room


@compiled
def sum_rows(
    args: HistogramArgs,
    node: int,
    group_number: int,
    shards: range,
    out: tuple[Array, int, bool],
    thread: int,
) -> None:
    """Sum one group over the node's rows in some shards.

    `out` is an array of channels, the group's first cell in those, and whether to add to what is there.
    """
    group, scratch = args.layout.groups[group_number], args.work.scratch[thread]
    channels, origin, continues = out
    for number in range(args.packed.state[0].planes):
        plane, packed = args.packed.planes[number], args.packed.values[number]
        sums = channels[plane.channel][origin:], channels[plane.channel + 1][origin:]
        adds, room = continues | (plane.adds == 1), args.packed.max_copies_summed
        shard = shards.start
        done = total = 0
        while shard < shards.stop:
            rows = rows_of(args.rows, node, shard, SAMPLED)[done:]
            count, room = _rows_that_fit(args, rows, room)
            total += _add_rows(args, group_number, rows[0:count], packed, scratch)
            is_full = count < len(rows)
            if is_full:
                done += count
            else:
                shard, done = shard + 1, 0
            if is_full or shard == shards.stop:
                _flush(args.layout, group, scratch, total, plane, sums, adds)
                room, total, adds = args.packed.max_copies_summed, 0, True


@compiled
def sum_histogram(
    args: HistogramArgs, node: int, group: int, shard: int, end_shard: int, slot: int, thread: int
) -> None:
    """Sum one group of a node's histogram into a slot of the pool."""
    pool = args.work.pool
    out = pool.sums[slot], origin_of(pool, slot, args.layout.groups[group]), False
    sum_rows(args, node, group, range(shard, end_shard), out, thread)


class ColumnChoiceArgs(Record):
    """A tree's features, and the bits of their byte columns."""

    layout: HistogramLayout
    tree_features: Array
    tree_columns: Array


@compiled
def _choose_columns(args: ColumnChoiceArgs) -> None:
    layout = args.layout
    args.tree_columns[0 : len(args.tree_columns)] = 0
    for feature in range(len(args.tree_features)):
        if args.tree_features[feature] and layout.column_of[feature] >= 0:
            group = layout.group_of[feature]
            args.tree_columns[group] |= 1 << (layout.column_of[feature] - layout.groups[group].first_column)


def column_choice_kernel(
    work: HistogramWork, layout: HistogramLayout, tree_features: Array | None
) -> Kernel | None:
    """The kernel that limits summing to a tree's features, if those are drawn."""
    if tree_features is None:
        return None
    return Kernel(_choose_columns, ColumnChoiceArgs(layout, tree_features, work.tree_columns))
