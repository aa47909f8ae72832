"""Adding a small tree to many rows, as training does for each evaluation set in each round.

A block of rows is partitioned node by node. Unlike a walk, this reads each split once, and only a categorical
split pays for being one.
"""

from typing import Any

import numpy as np

from hornbeam.inference.call_args import CallReader, call_reader, open_call
from hornbeam.inference.flat_forest import FlatForest, code_of, has_categories, in_set, values_start
from hornbeam.runtime import Array, Const, Kernel, Record, compiled, machine
from hornbeam.runtime.partition_rows import SHUFFLES, partition_rows

BLOCK_ROWS = 4096
BOTH_HALVES = 2 * BLOCK_ROWS  # a node's rows are in one half of the scratch, and its children's in the other
MAX_NODES = 256  # of a tree; with more, a block leaves each too few rows


class _PartitionArgs(Record):
    """A flat forest, and the reader of the table whose rows are partitioned by its splits."""

    flat: FlatForest
    reader: CallReader
    shuffles: Array
    has_categories: Const


@compiled
def _is_below(context: Any, row: int) -> bool:
    args, table, feature, threshold = context
    return bool(args.reader.cell(table, row, feature) < threshold)


@compiled
def _is_below_or_missing(context: Any, row: int) -> bool:
    args, table, feature, threshold = context
    return not args.reader.cell(table, row, feature) >= threshold


@compiled
def _is_unlisted(context: Any, row: int) -> int:
    args, table, feature, first_bit, limit = context
    return 1 - in_set(args.flat.sets, first_bit, limit, code_of(args.reader.cell(table, row, feature)))


@compiled
def _partition(args: _PartitionArgs, table: Any, node: Any, rows: Array, out: Array) -> int:
    """Copy `rows` to `out`, with those that go left first, and return how many those are."""
    if args.has_categories and node.limit:
        categorical = args, table, node.feature, node.first_bit, node.limit
        return partition_rows(rows, _is_unlisted, categorical, args.shuffles, out)
    numeric = args, table, node.feature, node.threshold
    if node.missing == node.left:
        return partition_rows(rows, _is_below_or_missing, numeric, args.shuffles, out)
    return partition_rows(rows, _is_below, numeric, args.shuffles, out)


@compiled
def _add_tree(
    args: _PartitionArgs, table: Any, tree: int, first_row: int, count: int, margins: Array
) -> None:
    flat, extent = args.flat, args.flat.extents[tree]
    order = machine.on_stack(np.int32, BOTH_HALVES)
    firsts, ends = machine.on_stack(np.int64, MAX_NODES), machine.on_stack(np.int64, MAX_NODES)
    firsts[0], ends[0] = 0, count
    for index in range(count):
        order[index] = first_row + index
    for own in range(flat.extents[tree + 1].root - extent.root):
        number = extent.root + own
        rows = order[firsts[own] : ends[own]]
        left = flat.nodes[number].left - extent.root
        if left == own:
            for component in range(extent.width):
                value = flat.values[values_start(flat, tree, component) + number]
                out = margins[extent.output + component]
                for row in rows:
                    out[row] += value
        else:
            first = firsts[own] + (-BLOCK_ROWS if flat.origins[number].depth & 1 else BLOCK_ROWS)
            middle = first + _partition(args, table, flat.nodes[number], rows, order[first:])
            firsts[left], ends[left] = first, middle
            firsts[left + 1], ends[left + 1] = middle, first + len(rows)


@compiled
def _add_blocks(args: _PartitionArgs, call_id: int, first_row: int, end_row: int, thread: int) -> None:
    table, margins, first_tree, end_tree = open_call(args.reader, call_id)
    for block in range(first_row, end_row, BLOCK_ROWS):
        for tree in range(first_tree, end_tree):
            _add_tree(args, table, tree, block, min(BLOCK_ROWS, end_row - block), margins)


def kernel_for(flat: FlatForest, is_dense: bool, dtype: np.dtype) -> Kernel:
    """Like `walk.kernel_for`, for trees of at most `MAX_NODES` nodes."""
    return Kernel(
        _add_blocks, _PartitionArgs(flat, call_reader(is_dense, dtype), SHUFFLES, has_categories(flat))
    )
