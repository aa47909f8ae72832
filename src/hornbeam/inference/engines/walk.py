"""Prediction straight from a table's values, for when rows or trees are too few to repay binning them.

Up to `WALKS_AT_ONCE` pairs of a tree and a row descend together, a depth at a time. None branches or waits
for another, so the processor overlaps them: across rows for one new tree, across trees for one row.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.inference.call_args import CallReader, call_reader, open_call
from hornbeam.inference.flat_forest import FlatForest, code_of, has_categories, in_set, values_start
from hornbeam.runtime import Array, Kernel, Record, compiled, machine, select

WALKS_AT_ONCE = 64


class _WalkArgs(Record):
    """A flat forest, the reader of a call's table, and the function that takes a value to a child."""

    flat: FlatForest
    reader: CallReader
    child: Callable[..., int]


@compiled
def _numeric_child(node: Any, value: float, sets: Array) -> int:
    return select(value != value, node.missing, node.left + (value >= node.threshold))


@compiled
def any_child(node: Any, value: float, sets: Array) -> int:
    """Where a value leads from a flat node, be that numeric, categorical or a leaf."""
    listed = in_set(sets, node.first_bit, node.limit, code_of(value))
    return select(value != value, node.missing, node.left + ((value >= node.threshold) | listed))


@compiled
def _walk(args: _WalkArgs, call_id: int, first_row: int, end_row: int, thread: int) -> None:
    table, margins, first_tree, end_tree = open_call(args.reader, call_id)
    extents = args.flat.extents
    reached, rows = machine.on_stack(np.int64, WALKS_AT_ONCE), machine.on_stack(np.int64, WALKS_AT_ONCE)
    while first_row < end_row:
        count = min(WALKS_AT_ONCE, end_row - first_row)
        tree = first_tree
        while tree < end_tree:
            first_walked = tree
            lanes = depth = 0
            while tree < end_tree and lanes + count <= WALKS_AT_ONCE:
                for row in range(first_row, first_row + count):
                    reached[lanes], rows[lanes] = extents[tree].root, row
                    lanes += 1
                depth = max(depth, extents[tree].depth)
                tree += 1
            _descend(args, table, reached[:lanes], rows, depth)
            _add_leaves(args.flat, first_walked, tree, reached, margins, first_row, count)
        first_row += count


@compiled
def _descend(args: _WalkArgs, table: Any, reached: Array, rows: Array, depth: int) -> None:
    nodes, sets = args.flat.nodes, args.flat.sets
    lanes = len(reached)
    while depth and lanes:
        for lane in range(lanes):
            node = nodes[reached[lane]]
            reached[lane] = args.child(node, args.reader.cell(table, rows[lane], node.feature), sets)
        depth -= 1
        # Most rows leave a very deep tree long before its greatest depth.
        while depth > 8 and lanes and nodes[reached[lanes - 1]].left == reached[lanes - 1]:
            lanes -= 1


@compiled
def _add_leaves(
    flat: FlatForest, tree: int, end_tree: int, reached: Array, margins: Array, row: int, count: int
) -> None:
    first_lane = 0
    while tree < end_tree:
        extent = flat.extents[tree]
        start = values_start(flat, tree, 0)
        for output in range(extent.output, extent.output + extent.width):
            for lane in range(count):
                margins[output, row + lane] += flat.values[start + reached[first_lane + lane]]
            start += flat.extents[tree + 1].root - extent.root
        first_lane += count
        tree += 1


def kernel_for(flat: FlatForest, is_dense: bool, dtype: np.dtype) -> Kernel:
    """A kernel that adds leaves to a call's `(outputs, rows)` margins, for one kind of table."""
    child = any_child if has_categories(flat) else _numeric_child
    return Kernel(_walk, _WalkArgs(flat, call_reader(is_dense, dtype), child))
