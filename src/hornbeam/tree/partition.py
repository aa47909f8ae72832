"""Which rows each node has, and sending the rows of the nodes just split to their children.

Rows are cut once into *shards*, one for each thread or page. Each node owns a range of every shard's part of
`order`. A split reads its range in one half of `order` and writes its children into that of the other:

    depth 0, half 0    | 0 1 2 3 4 5 | 6 7 8 9 |        two shards
    depth 1, half 1    | 1 4 5'3 2 0 | 6 9'8 7 |        left rows from the front, right rows from the back

A shard's rows are in two *subsets*: those that the tree learns from, and any that it only adds leaves to.
"""

from typing import Any

import numpy as np

from hornbeam.binning.bin_codes import BYTES, WIDE, BinCodes
from hornbeam.runtime import Array, Kernel, Record, compiled
from hornbeam.runtime.bisection import count_up_to
from hornbeam.runtime.partition_rows import SHUFFLES, partition_rows
from hornbeam.runtime.team import share
from hornbeam.tree.nodes import Nodes
from hornbeam.tree.weights import RowWeights, int_weight

SAMPLED, LEFT_OUT = 0, 1  # the subsets


class NodeRows(Record):
    """The rows of each node, in some shards."""

    nodes: Nodes
    order: Array  # (halves, rows) int32
    ranges: Array  # (shards, subsets, nodes) RANGE in `order`
    is_in_place: int  # to save memory `order` has one half, into which each split is copied back


def leaf_type(nodes: Nodes) -> type:
    """The narrowest type of `leaf_of` that the tree allows."""
    return np.uint8 if len(nodes.table) <= 256 else np.int32


def subset_count(weights: RowWeights) -> int:
    return 2 if weights.has_ints else 1


@compiled
def rows_of(rows: NodeRows, node: int, shard: int, subset: int) -> Array:
    """A node's rows in one subset of one shard."""
    span = rows.ranges[shard, subset, node]
    half = 0 if rows.is_in_place else rows.nodes.table[node].depth & 1
    listed: Array = rows.order[half][span.first : span.end]
    return listed


class RowLabels(Record):
    """The leaf of each row."""

    rows: NodeRows
    leaf_of: Array  # for each row, once it is known


@compiled
def label_rows(labels: RowLabels, shard: int) -> None:
    """Complete `leaf_of` from the leaves that still list their rows."""
    rows = labels.rows
    for node in range(rows.nodes.batch[0].end):
        if rows.nodes.table[node].left == 0:
            for subset in range(len(rows.ranges[shard])):
                for row in rows_of(rows, node, shard, subset):
                    labels.leaf_of[row] = node


class RootArgs(Record):
    """What `_init_root` reads and writes."""

    rows: NodeRows
    weights: RowWeights


@compiled
def _init_root(args: RootArgs, shard: int, thread: int) -> None:
    """List a shard's rows for the root: the sampled ones at the front, and the others at the back."""
    order, ranges = args.rows.order[0], args.rows.ranges[shard]
    first, end = share(len(order), shard, len(args.rows.ranges))
    front, back = first, end - 1
    for row in range(first, end):  # without a branch: a row is written at both ends, and stays at one
        order[front] = row
        if args.weights.has_ints:
            order[back] = row
        is_sampled = int_weight(args.weights, row) > 0
        front, back = front + is_sampled, back - 1 + is_sampled
    ranges[SAMPLED, 0].first, ranges[SAMPLED, 0].end = first, front
    if args.weights.has_ints:
        ranges[LEFT_OUT, 0].first, ranges[LEFT_OUT, 0].end = front, end


def root_kernel(rows: NodeRows, weights: RowWeights) -> Kernel:
    """A kernel of `(shard, thread)` that gives the root all the shard's rows."""
    return Kernel(_init_root, RootArgs(rows, weights))


class PartitionArgs(Record):
    """What `_partition` reads, and its scratch memory."""

    rows: NodeRows
    leaf_of: Array
    codes: BinCodes
    sides: Array  # (threads, most codes) scratch
    marks: Array  # (rows,) zeros, between uses
    spare: Array  # stands in for the other half of `order`, if that has only one
    shuffles: Array


@compiled
def _side_of(context: tuple[Array, Array], row: int) -> int:
    keys, goes_left = context
    side: int = goes_left[keys[row]]
    return side


@compiled
def _divide(args: PartitionArgs, node: int, shard: int, keys: Array, goes_left: Array) -> None:
    """Split a node's rows in one shard by `goes_left[keys[row]]`."""
    table, is_in_place = args.rows.nodes.table, args.rows.is_in_place
    child = table[node].left
    out = args.spare if is_in_place else args.rows.order[1 - (table[node].depth & 1)]
    for subset in range(len(args.rows.ranges[shard])):
        ranges, rows = args.rows.ranges[shard, subset], rows_of(args.rows, node, shard, subset)
        first = middle = end = ranges[node].first
        if table[child].may_split + table[child + 1].may_split:
            end += len(rows)
            middle += partition_rows(rows, _side_of, (keys, goes_left), args.shuffles, out[first:end])
            if is_in_place:
                for index in range(len(rows)):
                    rows[index] = out[first + index]
        else:  # two leaves need no lists of rows
            for row in rows:
                args.leaf_of[row] = child + 1 - goes_left[keys[row]]
        ranges[child].first, ranges[child].end = first, middle
        ranges[child + 1].first, ranges[child + 1].end = middle, end


@compiled
def fill_sides(nodes: Nodes, node: int, feature: Any, goes_left: Array) -> None:
    """Note for each code of a node's split feature whether it goes left."""
    split = nodes.table[node]
    goes_left[0 : feature.bins + feature.has_missing] = (split.listed > 0) & (split.missing_left == 1)
    if split.listed == 0:
        goes_left[0 : split.code + 1] = 1
    for code in nodes.listed_codes[node][0 : split.listed]:
        goes_left[code] = 1 - split.missing_left
    if feature.has_missing:
        goes_left[0] = split.missing_left


@compiled
def _toggle_marks(args: PartitionArgs, column: int, shard: int, goes_left: Array) -> None:
    """Flip the marks of the shard's rows that do not go where a sparse column's common code goes."""
    codes, start = args.codes, args.codes.entry_starts[column]
    rows = codes.entry_rows[start : codes.entry_starts[column + 1]]
    common_side = goes_left[codes.features[column].common_code]
    first, end = share(codes.rows, shard, len(args.rows.ranges))
    for entry in range(count_up_to(rows, first - 1), count_up_to(rows, end - 1)):
        args.marks[rows[entry]] ^= goes_left[codes.entry_codes[start + entry]] ^ common_side


@compiled
def _partition(args: PartitionArgs, shard: int, thread: int) -> None:
    """Send a shard's rows from the parents of the batch to their children."""
    nodes, codes = args.rows.nodes, args.codes
    by_mark, goes_left = args.sides[thread][0:2], args.sides[thread][2:]
    for child in range(nodes.batch[0].first, nodes.batch[0].end, 2):
        node = nodes.table[child].parent
        column = nodes.table[node].feature
        fill_sides(nodes, node, codes.features[column], goes_left)
        if codes.forms[column] == BYTES:
            _divide(args, node, shard, codes.bytes_[codes.positions[column]], goes_left)
        elif codes.forms[column] == WIDE:
            _divide(args, node, shard, codes.wide[codes.positions[column]], goes_left)
        else:
            by_mark[0] = goes_left[codes.features[column].common_code]
            by_mark[1] = 1 - by_mark[0]
            _toggle_marks(args, column, shard, goes_left)
            _divide(args, node, shard, args.marks, by_mark)
            _toggle_marks(args, column, shard, goes_left)


def partition_kernel(
    labels: RowLabels, codes: BinCodes, *, threads: int, marks: Array, spare: Array
) -> Kernel:
    """A kernel of `(shard, thread)` that gives each node of the batch its rows."""
    sides = np.empty((threads, int(codes.features["bins"].max()) + 128), np.uint8)
    args = PartitionArgs(
        rows=labels.rows,
        leaf_of=labels.leaf_of,
        codes=codes,
        sides=sides,
        marks=marks,
        spare=spare,
        shuffles=SHUFFLES,
    )
    return Kernel(_partition, args)
