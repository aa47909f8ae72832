"""Summing a node's words into a histogram.

Words are added as integers in a small scratch area, which is *drained* into float64 before it can overflow.
Every float is a whole number of units, so float sums are exact too. A histogram is cumulative: a cell holds
the sum over its code and all lower ones, which is what a split there would send left.
"""

from typing import Any

import numpy as np

from hornbeam.data.by_row import Rows
from hornbeam.data.cuts import BYTE_CODES
from hornbeam.data.layout import LANES, MOST_GROUP_COLUMNS, Layout, column_cell
from hornbeam.runtime import Array, Const, Kernel, Record, aligned, compiled, machine, select, simd
from hornbeam.tree.nodes import Nodes, rows_of
from hornbeam.tree.quantize import PackedGradients, unpack
from hornbeam.tree.weights import RowWeights

ROWS_AHEAD = 15
HALF, RUN = MOST_GROUP_COLUMNS // 2, 1024
RUN_BYTES = HALF * RUN
CACHED_CELLS = 22 * BYTE_CODES
MOST_GROUP_QUADS = MOST_GROUP_COLUMNS // 4
PASSING_SLOTS = 2  # for each thread


class Pool(Record):
    """Histograms. The first slots belong to threads, and hold one group at a time, from cell 0."""

    sums: Array  # (slots, channels, cells)
    first_kept: int


@compiled
def origin_of(pool: Pool, slot: int, group: Any) -> int:
    """Where a group's cells start in a slot."""
    origin: int = select(slot < pool.first_kept, 0, group.first_cell)
    return origin


class Summing(Record):
    layout: Layout
    rows: Rows
    nodes: Nodes
    words: PackedGradients
    pool: Pool
    scratch: Array  # (threads, cells) zeros, between uses
    copies: Array  # empty unless some row counts more than once
    tree_columns: Array  # for each group, a bit for each byte column that this tree may split on
    has_lists: Const


@compiled
def _add_two_codes(cells: Array, codes: int, word: int) -> None:
    cells[LANES * (codes & 0xFF)] += word
    cells[LANES * (codes >> 8 & 0xFF) + 1] += word


@compiled
def _add_four_codes(quad: int, scratch: Array, quads: Array, word: int) -> None:
    codes, cells = quads[quad], scratch[column_cell(4 * quad) :]
    _add_two_codes(cells, codes, word)
    _add_two_codes(cells[2:], codes >> 16, word)


@compiled
def _add_row(scratch: Array, codes: Array, columns: int, word: int) -> None:
    """Loads and stores limit this loop, so codes are read four at once. An odd count uses a spare lane."""
    quads, whole = simd.reinterpret(codes, np.uint32), (columns + 1) >> 2
    machine.unrolled(_add_four_codes, whole, MOST_GROUP_QUADS, (scratch, quads, word))
    if (columns + 1) & 2:
        _add_two_codes(scratch[column_cell(4 * whole) :], quads[whole], word)


@compiled
def _add_chosen(scratch: Array, codes: Array, chosen: int, word: int) -> None:
    while chosen:
        column = machine.lowest_bit(chosen)
        scratch[column_cell(column) + LANES * codes[column]] += word
        chosen &= chosen - 1


@compiled
def _add_cell(index: int, scratch: Array, cells: Array, word: int) -> None:
    scratch[cells[index]] += word


@compiled
def _add_cells(scratch: Array, cells: Array, count: int, word: int) -> None:
    machine.unrolled(_add_cell, count, LANES, (scratch, cells, word))


@compiled
def _word_of(codes: Array, step: int, rows: Array, index: int, words: Array) -> int:
    """The word of `rows[index]`. A later row's word and codes start to load."""
    ahead = rows[min(index + ROWS_AHEAD, len(rows) - 1)]
    machine.prefetch(codes, ahead * step)
    machine.prefetch(words, ahead)
    word: int = words[rows[index]]
    return word


@compiled
def _add_even_rows(
    add_row: Any, columns: int, codes: Array, step: int, rows: Array, words: Array, scratch: Array
) -> int:
    total = 0
    for index in range(len(rows)):
        word = _word_of(codes, step, rows, index, words)
        add_row(scratch, codes[rows[index] * step :], columns, word)
        total += word
    return total


@compiled
def _add_by_halves(columns: int, codes: Array, rows: Array, words: Array, scratch: Array) -> int:
    """For more cells than the nearest cache holds: the later columns of a run of rows wait their turn."""
    later_codes, later_words, total = (
        machine.on_stack(np.uint8, RUN_BYTES),
        machine.on_stack(np.int64, RUN),
        0,
    )
    for first in range(0, len(rows), RUN):
        count = min(RUN, len(rows) - first)
        for index in range(count):
            word = later_words[index] = _word_of(codes, MOST_GROUP_COLUMNS, rows, first + index, words)
            own = codes[rows[first + index] * MOST_GROUP_COLUMNS :]
            simd.store(later_codes, index * HALF, simd.load(own, HALF, HALF))
            _add_row(scratch, own, HALF, word)
            total += word
        for index in range(count):
            _add_row(
                scratch[column_cell(HALF) :], later_codes[index * HALF :], columns - HALF, later_words[index]
            )
    return total


@compiled
def _add_lists(starts: Array, cells: Array, rows: Array, words: Array, scratch: Array) -> int:
    total = 0
    for index in range(len(rows)):
        ahead = rows[min(index + ROWS_AHEAD, len(rows) - 1)]
        machine.prefetch(starts, ahead)
        machine.prefetch(words, ahead)
        soon = starts[rows[min(index + ROWS_AHEAD // 3, len(rows) - 1)]]
        machine.prefetch(cells, soon)
        machine.prefetch(cells, soon + 16)
        word, entry, end = words[rows[index]], starts[rows[index]], starts[rows[index] + 1]
        total += word
        while entry + 4 <= end:
            first, second, third, fourth = cells[entry], cells[entry + 1], cells[entry + 2], cells[entry + 3]
            scratch[first] += word
            scratch[second] += word
            scratch[third] += word
            scratch[fourth] += word
            entry += 4
        for cell in cells[entry:end]:
            scratch[cell] += word
    return total


@compiled
def _unfold_bundles(links: Array, scratch: Array) -> None:
    for link in range(len(links)):
        word = scratch[links[link, 0]]
        scratch[links[link, 1]] += word
        scratch[links[link, 2]] += word
        scratch[links[link, 0]] = 0


@compiled
def _add_rows(job: Summing, number: int, rows: Array, words: Array, scratch: Array) -> int:
    """Add the rows' words to their cells of a group, and return the sum of those words."""
    group, chosen = job.layout.groups[number], job.tree_columns[number]
    if job.has_lists and group.columns == 0:
        starts, cells = job.rows.list_starts[group.offset], job.rows.listed_cells
        if group.row_cells:
            return _add_even_rows(
                _add_cells, group.row_cells, cells[starts[0] :], group.row_cells, rows, words, scratch
            )
        return _add_lists(starts, cells, rows, words, scratch)
    codes = job.rows.bytes_[group.offset :]
    if 2 * machine.count_bits(chosen) < group.columns:
        return _add_even_rows(_add_chosen, chosen, codes, group.row_bytes, rows, words, scratch)
    if group.columns > HALF and group.cells > CACHED_CELLS:
        return _add_by_halves(group.columns, codes, rows, words, scratch)
    return _add_even_rows(_add_row, group.columns, codes, group.row_bytes, rows, words, scratch)


@compiled
def _restore_common(cells: Array, common_codes: Any, total: int) -> None:
    """Give each lane's common code whatever the other codes leave of the total."""
    left_out = simd.splat(total, LANES)
    for cell in range(0, len(cells), LANES):
        left_out -= simd.load(cells, cell, LANES)
    for code in range(simd.smallest(common_codes), simd.largest(common_codes) + 1):
        simd.store(
            cells,
            code * LANES,
            simd.load(cells, code * LANES, LANES) + select(common_codes == code, left_out, 0),
        )


@compiled
def _drain_block(cells: Array, this: Any, grads: Array, hessians: Array, adds: bool) -> None:
    running, grad_unit, hess_unit = simd.splat(0, LANES), this.grad_unit, this.hess_unit
    for cell in range(0, len(cells), LANES):
        running += simd.load(cells, cell, LANES)
        simd.store(cells, cell, simd.splat(0, LANES))
        grad, hess = unpack(running, grad_unit, hess_unit)
        if adds:
            grad, hess = grad + simd.load(grads, cell, LANES), hess + simd.load(hessians, cell, LANES)
        simd.store(grads, cell, grad)
        simd.store(hessians, cell, hess)


@compiled
def _drain(layout: Layout, group: Any, scratch: Array, total: int, this: Any, sums: Any, adds: bool) -> None:
    """Move the scratch area, to which words summing to `total` were added, into a pair of channels."""
    _unfold_bundles(layout.links[group.first_link : group.end_link], scratch)
    if group.columns & 1:
        scratch[column_cell(group.columns)] = 0  # the spare lane
    for number in range(group.first_block, group.end_block):
        block = layout.blocks[number]
        cells = scratch[block.in_scratch : block.in_scratch + block.end - block.first]
        if block.leaves_out_common:
            _restore_common(cells, simd.load(layout.lane_common_codes, number * LANES, LANES), total)
        _drain_block(cells, this, sums[0][block.first :], sums[1][block.first :], adds)


@compiled
def _rows_that_fit(job: Summing, rows: Array, room: int) -> tuple[int, int]:
    """How many of the rows can be added without overflow, and the room left after them."""
    if len(job.copies) == 0:
        return min(len(rows), room), room - min(len(rows), room)
    count = 0
    while count < len(rows) and job.copies[rows[count]] <= room:
        room -= job.copies[rows[count]]
        count += 1
    return count, room


@compiled
def sum_rows(job: Summing, node: int, group_number: int, shards: Any, out: Any, thread: int) -> None:
    """Sum one group over the node's rows in a range of shards.

    `out` is an array of channels, the group's first cell in those, and whether to add to what is there.
    """
    group, scratch = job.layout.groups[group_number], job.scratch[thread]
    (first_shard, end_shard), (channels, origin, continues) = shards, out
    for number in range(job.words.state[0].planes):
        this, words = job.words.planes[number], job.words.values[number]
        sums = channels[this.channel][origin:], channels[this.channel + 1][origin:]
        shard, done, room, total = first_shard, 0, job.words.max_copies_summed, 0
        adds = continues | (this.adds == 1)
        while shard < end_shard:
            rows = rows_of(job.nodes, node, shard, 0)[done:]
            count, room = _rows_that_fit(job, rows, room)
            total += _add_rows(job, group_number, rows[0:count], words, scratch)
            full = count < len(rows)
            shard, done = shard + 1 - full, select(full, done + count, 0)
            if full or shard == end_shard:
                _drain(job.layout, group, scratch, total, this, sums, adds)
                room, total, adds = job.words.max_copies_summed, 0, True


@compiled
def sum_histogram(
    job: Summing, node: int, group: int, shard: int, end_shard: int, slot: int, thread: int
) -> None:
    out = job.pool.sums[slot], origin_of(job.pool, slot, job.layout.groups[group]), False
    sum_rows(job, node, group, (shard, end_shard), out, thread)


class ColumnChoice(Record):
    layout: Layout
    tree_features: Array
    tree_columns: Array


@compiled
def _choose_columns(job: ColumnChoice) -> None:
    layout = job.layout
    job.tree_columns[0 : len(job.tree_columns)] = 0
    for feature in range(len(job.tree_features)):
        if job.tree_features[feature] and layout.column_of[feature] >= 0:
            group = layout.group_of[feature]
            job.tree_columns[group] |= 1 << (layout.column_of[feature] - layout.groups[group].first_column)


def make_summing(
    layout: Layout, rows: Rows | None, nodes: Nodes, words: PackedGradients, weights: RowWeights, pool: Pool
) -> Summing:
    """Without `rows`, it is a pattern for each page to complete."""
    scratch = aligned((pool.first_kept // PASSING_SLOTS, layout.scratch_cells), np.int64, zeroed=True)
    copies = weights.copies[: None if weights.most_copies > 1 else 0]
    tree_columns, has_lists = np.full(len(layout.groups), -1), bool((layout.groups["columns"] == 0).any())
    rows = rows or Rows(np.empty(0, np.uint8), np.empty((0, 1), np.int64), np.empty(0, np.int32))
    return Summing(layout, rows, nodes, words, pool, scratch, copies, tree_columns, has_lists)


def narrowing_step(summing: Summing, tree_features: Array | None) -> Kernel | None:
    """The kernel that limits `summing` to a tree's features, if those are drawn."""
    if tree_features is None:
        return None
    return Kernel(_choose_columns, ColumnChoice(summing.layout, tree_features, summing.tree_columns))
