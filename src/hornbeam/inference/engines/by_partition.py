"""Adding a small tree to many rows, as training does for each evaluation set in each round.

A block of rows is parted node by node. Unlike a walk, this reads each split once, and only a categorical
split pays for being one.
"""

from typing import Any

import numpy as np

from hornbeam.data.table import Table
from hornbeam.inference import call_args
from hornbeam.inference.call_args import END_TREE, FIRST_TREE, RESULT
from hornbeam.inference.flat_forest import FlatForest, code_of, has_categories, in_set
from hornbeam.runtime import Array, Const, Kernel, Record, compiled, machine
from hornbeam.runtime.partition_rows import SHUFFLES, partition_rows

BLOCK_ROWS = 4096
BOTH_HALVES = 2 * BLOCK_ROWS
MAX_NODES = 256  # of a tree; with more, a block leaves each too few rows


class Sift(Record):
    flat: FlatForest
    like_cells: Array
    like_margins: Array
    shuffles: Array
    open_table: Any
    cell: Any
    has_categories: Const


@compiled
def _is_below(context: Any, row: int) -> bool:
    job, table, feature, threshold = context
    return bool(job.cell(table, row, feature) < threshold)


@compiled
def _is_below_or_missing(context: Any, row: int) -> bool:
    job, table, feature, threshold = context
    return not job.cell(table, row, feature) >= threshold


@compiled
def _is_unlisted(context: Any, row: int) -> int:
    job, table, feature, first_bit, limit = context
    return 1 - in_set(job.flat.sets, first_bit, limit, code_of(job.cell(table, row, feature)))


@compiled
def _part(job: Sift, table: Any, step: Any, rows: Array, out: Array) -> int:
    if job.has_categories and step.limit:
        return partition_rows(
            rows, _is_unlisted, (job, table, step.feature, step.first_bit, step.limit), job.shuffles, out
        )
    if step.missing == step.left:
        return partition_rows(
            rows, _is_below_or_missing, (job, table, step.feature, step.threshold), job.shuffles, out
        )
    return partition_rows(rows, _is_below, (job, table, step.feature, step.threshold), job.shuffles, out)


@compiled
def _sift_block(job: Sift, table: Any, tree: int, first_row: int, count: int, margins: Array) -> None:
    flat, extent, order = job.flat, job.flat.extents[tree], machine.on_stack(np.int32, BOTH_HALVES)
    firsts, ends = machine.on_stack(np.int64, MAX_NODES), machine.on_stack(np.int64, MAX_NODES)
    size, firsts[0], ends[0] = flat.extents[tree + 1].root - extent.root, 0, count
    for index in range(count):
        order[index] = first_row + index
    for node in range(size):
        step, rows = flat.steps[extent.root + node], order[firsts[node] : ends[node]]
        left = step.left - extent.root
        if left != node:
            firsts[left] = firsts[node] + (
                -BLOCK_ROWS if flat.origins[extent.root + node].level & 1 else BLOCK_ROWS
            )
            ends[left + 1] = firsts[left] + len(rows)
            ends[left] = firsts[left + 1] = firsts[left] + _part(
                job, table, step, rows, order[firsts[left] :]
            )
        for output in range(extent.width * (left == node)):
            value, out = (
                flat.values[extent.first_value + output * size + node],
                margins[extent.output + output],
            )
            for row in rows:
                out[row] += value


@compiled
def _sift(job: Sift, request_id: int, first_row: int, end_row: int, thread: int) -> None:
    request = machine.borrow(request_id, np.int64)
    table, margins = (
        job.open_table(request, job.like_cells),
        machine.borrow(request[RESULT], job.like_margins),
    )
    for block in range(first_row, end_row, BLOCK_ROWS):
        for tree in range(request[FIRST_TREE], request[END_TREE]):
            _sift_block(job, table, tree, block, min(BLOCK_ROWS, end_row - block), margins)


def sift_kernel(flat: FlatForest, table: Table) -> Kernel:
    """Like `walk_kernel`, for trees of at most `MAX_NODES` nodes."""
    likes = np.empty(0, table.values.dtype), np.empty((0, 0))
    return Kernel(_sift, Sift(flat, *likes, SHUFFLES, *call_args.readers(table), has_categories(flat)))
