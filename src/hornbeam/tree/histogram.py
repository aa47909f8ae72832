"""Summing a node's words into a histogram.

Words are added as integers in a small scratch area, which is *drained* into float64 before it can overflow.
Every float is a whole number of units, so float sums are exact too. A histogram is cumulative: a cell holds
the sum over its code and all lower ones, which is what a split there would send left.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.data.by_row import Rows
from hornbeam.data.layout import LANES, MOST_GROUP_COLUMNS, Layout
from hornbeam.runtime import Array, Const, Kernel, Record, aligned, compiled, machine, select, simd
from hornbeam.tree.nodes import Nodes, rows_of
from hornbeam.tree.rounding import PASSES, Words, halves
from hornbeam.tree.weights import RowWeights

ROWS_AHEAD = 24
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
    words: Words
    pool: Pool
    scratch: Array  # (threads, cells) zeros, between uses
    copies: Array  # empty unless some row counts more than once
    column_counts: Array  # for each group, how many of its byte columns this tree uses,
    column_plans: Array  # and what `add_column` needs to know of them
    add_column: Callable[..., None]
    has_lists: Const


@compiled
def add_any_column(column: int, scratch: Array, codes: Array, first_cells: Array, word: int) -> None:
    scratch[first_cells[column] + LANES * codes[column]] += word


@compiled
def add_chosen_column(index: int, scratch: Array, codes: Array, plans: Array, word: int) -> None:
    scratch[plans[index] + LANES * codes[plans[MOST_GROUP_COLUMNS + index]]] += word


@compiled
def _add_bytes(job: Summing, group_number: int, rows: Array, words: Array, scratch: Array) -> int:
    group, plans, columns = (
        job.layout.groups[group_number],
        job.column_plans[group_number],
        job.column_counts[group_number],
    )
    codes, row_bytes, total = job.rows.bytes_[group.offset :], group.row_bytes, 0
    for index in range(len(rows)):
        ahead = rows[min(index + ROWS_AHEAD, len(rows) - 1)]
        machine.prefetch(codes, ahead * row_bytes)
        machine.prefetch(words, ahead)
        word = words[rows[index]]
        total += word
        machine.unrolled(
            job.add_column,
            columns,
            MOST_GROUP_COLUMNS,
            (scratch, codes[rows[index] * row_bytes :], plans, word),
        )
    return total


@compiled
def _add_lists(job: Summing, group_number: int, rows: Array, words: Array, scratch: Array) -> int:
    starts, cells, total = (
        job.rows.list_starts[job.layout.groups[group_number].offset],
        job.rows.listed_cells,
        0,
    )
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
def _drain(
    layout: Layout,
    group: Any,
    scratch: Array,
    total: int,
    this: Any,
    grads: Array,
    hessians: Array,
    adds: bool,
) -> None:
    """Move the scratch area, to which words summing to `total` were added, into a histogram."""
    _unfold_bundles(layout.links[group.first_link : group.end_link], scratch)
    zeros, grad_unit, hess_unit = simd.splat(0, LANES), this.grad_unit, this.hess_unit
    for number in range(group.first_block, group.end_block):
        first, end, left_out = layout.blocks[number].first, layout.blocks[number].end, zeros
        if layout.blocks[number].leaves_out_common:
            left_out += total
            for cell in range(first, end, LANES):
                left_out -= simd.load(scratch, cell, LANES)
        running, common_rows = zeros, simd.load(layout.lane_common_rows, number * LANES, LANES)
        for cell in range(first, end, LANES):
            running += simd.load(scratch, cell, LANES) + select(common_rows == cell, left_out, 0)
            simd.store(scratch, cell, zeros)
            whole_grad, whole_hess = halves(running)
            grad = simd.convert(simd.convert(whole_grad, np.int32), np.float64) * grad_unit
            hess = simd.convert(simd.convert(whole_hess, np.int32), np.float64) * hess_unit
            if adds:
                grad, hess = grad + simd.load(grads, cell, LANES), hess + simd.load(hessians, cell, LANES)
            simd.store(grads, cell, grad)
            simd.store(hessians, cell, hess)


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
def _sum_histogram(
    job: Summing, node: int, group_number: int, shard: int, end_shard: int, slot: int, thread: int
) -> None:
    """Fill one group of a slot from the node's rows in some shards."""
    group, scratch, first_shard = job.layout.groups[group_number], job.scratch[thread], shard
    origin = origin_of(job.pool, slot, group)
    for number in range(job.words.state[PASSES]):
        this, words = job.words.passes[number], job.words.words[number]
        grads, hessians = (
            job.pool.sums[slot, this.channel][origin:],
            job.pool.sums[slot, this.channel + 1][origin:],
        )
        shard, done, room, total, adds = first_shard, 0, job.words.most_copies_summed, 0, this.refines == 1
        while shard < end_shard:
            rows = rows_of(job.nodes, node, shard, 0)[done:]
            count, room = _rows_that_fit(job, rows, room)
            if job.has_lists and group.columns == 0:
                total += _add_lists(job, group_number, rows[0:count], words, scratch)
            else:
                total += _add_bytes(job, group_number, rows[0:count], words, scratch)
            full = count < len(rows)
            shard, done = shard + 1 - full, select(full, done + count, 0)
            if full or shard == end_shard:
                _drain(job.layout, group, scratch, total, this, grads, hessians, adds)
                room, total, adds = job.words.most_copies_summed, 0, True


@compiled
def _choose_columns(job: Summing, features: Array) -> None:
    """Sum only the byte columns that hold one of the tree's features."""
    layout = job.layout
    for group in range(len(layout.groups)):
        job.column_counts[group] = 0
    for feature in range(len(features)):
        if features[feature] and layout.column_of[feature] >= 0:
            group = layout.group_of[feature]
            job.column_counts[group] |= 1 << (layout.column_of[feature] - layout.groups[group].first_column)
    for group in range(len(layout.groups)):
        chosen, plans = job.column_counts[group], job.column_plans[group]
        job.column_counts[group] = machine.count_bits(chosen)
        for index in range(job.column_counts[group]):
            column = machine.lowest_bit(chosen)
            plans[index], plans[MOST_GROUP_COLUMNS + index] = (
                layout.column_cells[layout.groups[group].first_column + column],
                column,
            )
            chosen &= chosen - 1


class ColumnChoice(Record):
    summing: Summing
    tree_features: Array


@compiled
def _narrow(choice: ColumnChoice) -> None:
    _choose_columns(choice.summing, choice.tree_features)


def summing_steps(
    layout: Layout,
    rows: Rows,
    nodes: Nodes,
    words: Words,
    weights: RowWeights,
    pool: Pool,
    tree_features: Array | None,
) -> tuple[Kernel, Kernel | None]:
    """The kernel that sums histograms, and one that narrows it to a tree's features, if those are drawn."""
    groups, threads = layout.groups, pool.first_kept // PASSING_SLOTS
    columns = groups["first_column"][:, None] + np.arange(2 * MOST_GROUP_COLUMNS)
    job = Summing(
        layout,
        rows,
        nodes,
        words,
        pool,
        aligned((threads, -(-layout.scratch_cells // LANES) * LANES), np.int64, zeroed=True),
        weights.copies[: None if weights.most_copies > 1 else 0],
        groups["columns"].copy(),
        np.append(layout.column_cells, np.int32(0)).take(columns, mode="clip"),
        add_any_column if tree_features is None else add_chosen_column,
        len(rows.list_starts) > 0,
    )
    narrow = None if tree_features is None else Kernel(_narrow, ColumnChoice(job, tree_features))
    return Kernel(_sum_histogram, job), narrow
