"""Prediction straight from a table's values, for when rows or trees are too few to repay ranking them.

Up to `WALKS_AT_ONCE` pairs of a tree and a row descend together, a depth at a time. None branches or waits
for another, so the processor overlaps them: across rows for one new tree, across trees for one row.
"""

from typing import Any

import numpy as np

from hornbeam.data.table import Table
from hornbeam.inference import call_args
from hornbeam.inference.call_args import END_TREE, FIRST_TREE, RESULT
from hornbeam.inference.flat_forest import FlatForest, code_of, has_categories, in_set
from hornbeam.runtime import Array, Kernel, Record, compiled, machine, select

WALKS_AT_ONCE = 64
NANOSECONDS_PER_NODE = 1.3


class Walk(Record):
    flat: FlatForest
    like_cells: Array
    like_margins: Array
    open_table: Any
    cell: Any
    child: Any


@compiled
def _numeric_child(step: Any, value: float, sets: Array) -> int:
    return select(value != value, step.missing, step.left + (value >= step.threshold))


@compiled
def any_child(step: Any, value: float, sets: Array) -> int:
    listed = in_set(sets, step.first_bit, step.limit, code_of(value))
    return select(value != value, step.missing, step.left + ((value >= step.threshold) | listed))


@compiled
def _walk(job: Walk, request_id: int, first_row: int, end_row: int, thread: int) -> None:
    request, flat = machine.borrow(request_id, np.int64), job.flat
    table, margins = (
        job.open_table(request, job.like_cells),
        machine.borrow(request[RESULT], job.like_margins),
    )
    nodes, rows = machine.on_stack(np.int64, WALKS_AT_ONCE), machine.on_stack(np.int64, WALKS_AT_ONCE)
    while first_row < end_row:
        count = min(WALKS_AT_ONCE, end_row - first_row)
        tree = request[FIRST_TREE]
        while tree < request[END_TREE]:
            first_tree, lanes, depth = tree, 0, 0
            while tree < request[END_TREE] and lanes + count <= WALKS_AT_ONCE:
                for row in range(first_row, first_row + count):
                    nodes[lanes], rows[lanes] = flat.extents[tree].root, row
                    lanes += 1
                depth = max(depth, flat.extents[tree].depth)
                tree += 1
            _descend(job, table, nodes[:lanes], rows, depth)
            _add_leaves(flat, first_tree, tree, nodes, margins, first_row, count)
        first_row += count


@compiled
def _descend(job: Walk, table: Any, nodes: Array, rows: Array, depth: int) -> None:
    steps, sets, lanes = job.flat.steps, job.flat.sets, len(nodes)
    while depth and lanes:
        for lane in range(lanes):
            step = steps[nodes[lane]]
            nodes[lane] = job.child(step, job.cell(table, rows[lane], step.feature), sets)
        depth -= 1
        # Most rows leave a very deep tree long before its last level.
        while depth > 8 and lanes and steps[nodes[lanes - 1]].left == nodes[lanes - 1]:
            lanes -= 1


@compiled
def _add_leaves(
    flat: FlatForest, tree: int, end_tree: int, nodes: Array, margins: Array, row: int, count: int
) -> None:
    first_lane = 0
    while tree < end_tree:
        extent = flat.extents[tree]
        place = extent.first_value - extent.root
        for output in range(extent.output, extent.output + extent.width):
            for lane in range(count):
                margins[output, row + lane] += flat.values[place + nodes[first_lane + lane]]
            place += flat.extents[tree + 1].root - extent.root
        first_lane += count
        tree += 1


def walk_kernel(flat: FlatForest, table: Table) -> Kernel:
    """A kernel that adds leaves to `(outputs, rows)` margins, for tables of the kind and type of `table`."""
    child = any_child if has_categories(flat) else _numeric_child
    likes = np.empty(0, table.values.dtype), np.empty((0, 0))
    return Kernel(_walk, Walk(flat, *likes, *call_args.readers(table), child))
