"""Sending each row of the nodes just split to its child."""

from typing import Any

import numpy as np

from hornbeam.data.codes import BYTES, WORDS, Codes
from hornbeam.runtime import Array, Kernel, Record, compiled, select
from hornbeam.runtime.bisection import count_up_to
from hornbeam.runtime.parting import SHUFFLES, part_rows
from hornbeam.runtime.team import share
from hornbeam.tree.nodes import END, FIRST, Nodes, rows_of
from hornbeam.tree.weights import RowWeights, copies_of


class Planting(Record):
    nodes: Nodes
    weights: RowWeights


@compiled
def _list_root_rows(job: Planting, shard: int, thread: int) -> None:
    order, ranges = job.nodes.order[0], job.nodes.ranges[shard]
    first, end = share(len(order), shard, len(job.nodes.ranges))
    used, unused = first, end - 1
    for row in range(first, end):
        order[used] = row
        if job.weights.copied:
            order[unused] = row
        learns = copies_of(job.weights, row) > 0
        used, unused = used + learns, unused - 1 + learns
    for kind in range(len(ranges)):
        ranges[kind, 0, FIRST], ranges[kind, 0, END] = select(kind, used, first), select(kind, end, used)


def planting_step(nodes: Nodes, weights: RowWeights) -> Kernel:
    return Kernel(_list_root_rows, Planting(nodes, weights))


class Partition(Record):
    nodes: Nodes
    codes: Codes
    sides: Array  # (threads, most codes) scratch
    marks: Array  # (rows,) zeros, between uses
    spare: Array  # stands in for the other half of `order`, if that has only one
    shuffles: Array


@compiled
def _side_of(context: Any, row: int) -> int:
    keys, goes_left = context
    side: int = goes_left[keys[row]]
    return side


@compiled
def _divide(job: Partition, node: int, shard: int, keys: Array, goes_left: Array) -> None:
    """Split a node's rows in one shard by `goes_left[keys[row]]`."""
    nodes = job.nodes
    child, out = nodes.table[node].left, job.spare
    if len(nodes.order) == 2:
        out = nodes.order[1 - (nodes.table[node].depth & 1)]
    for kind in range(len(nodes.ranges[shard])):
        ranges, rows = nodes.ranges[shard, kind], rows_of(nodes, node, shard, kind)
        first = middle = end = ranges[node, FIRST]
        if nodes.table[child].may_split + nodes.table[child + 1].may_split:
            end += len(rows)
            middle += part_rows(rows, _side_of, (keys, goes_left), job.shuffles, out[first:end])
            for index in range(len(rows) if len(nodes.order) == 1 else 0):
                rows[index] = out[first + index]
        else:  # two leaves need no lists of rows
            for row in rows:
                nodes.leaf_of[row] = child + 1 - goes_left[keys[row]]
        ranges[child, FIRST], ranges[child, END] = first, middle
        ranges[child + 1, FIRST], ranges[child + 1, END] = middle, end


@compiled
def fill_sides(nodes: Nodes, node: int, feature: Any, goes_left: Array) -> None:
    split = nodes.table[node]
    goes_left[0 : feature.bins + feature.has_missing] = (split.listed > 0) & (split.missing_left == 1)
    if split.listed == 0:
        goes_left[0 : split.code + 1] = 1
    for code in nodes.listed_codes[node][0 : split.listed]:
        goes_left[code] = 1 - split.missing_left
    if feature.has_missing:
        goes_left[0] = split.missing_left


@compiled
def _toggle_marks(job: Partition, column: int, shard: int, goes_left: Array) -> None:
    """Flip the marks of the shard's rows that do not go where the column's common code goes."""
    codes, start = job.codes, job.codes.entry_starts[column]
    rows, common_side = (
        codes.entry_rows[start : codes.entry_starts[column + 1]],
        goes_left[codes.features[column].common_code],
    )
    first, end = share(codes.rows, shard, len(job.nodes.ranges))
    for entry in range(count_up_to(rows, first - 1), count_up_to(rows, end - 1)):
        job.marks[rows[entry]] ^= goes_left[codes.entry_codes[start + entry]] ^ common_side


@compiled
def _partition(job: Partition, shard: int, thread: int) -> None:
    nodes, codes = job.nodes, job.codes
    by_mark, goes_left = job.sides[thread][0:2], job.sides[thread][2:]
    for child in range(nodes.batch[FIRST], nodes.batch[END], 2):
        node = nodes.table[child].parent
        column = nodes.table[node].feature
        fill_sides(nodes, node, codes.features[column], goes_left)
        if codes.forms[column] == BYTES:
            _divide(job, node, shard, codes.bytes_[codes.places[column]], goes_left)
        elif codes.forms[column] == WORDS:
            _divide(job, node, shard, codes.words[codes.places[column]], goes_left)
        else:
            by_mark[0] = goes_left[codes.features[column].common_code]
            by_mark[1] = 1 - by_mark[0]
            _toggle_marks(job, column, shard, goes_left)
            _divide(job, node, shard, job.marks, by_mark)
            _toggle_marks(job, column, shard, goes_left)


def partition_step(
    nodes: Nodes, codes: Codes, threads: int, marks: Array | None = None, spare: Array | None = None
) -> Kernel:
    sides = np.empty((threads, int(codes.features["bins"].max()) + 128), np.uint8)
    marks = np.zeros(codes.rows, np.uint8) if marks is None else marks
    spare = np.empty(0, np.int32) if spare is None else spare
    return Kernel(_partition, Partition(nodes, codes, sides, marks, spare, SHUFFLES))
