"""The tree being grown, as the steps of growth share it.

Rows are cut once into *shards*, one for each thread. Each node owns a range of every shard's part of `order`.
A split reads its range in one half of `order` and writes its children into the same range of the other:

    depth 0, half 0    | 0 1 2 3 4 5 | 6 7 8 9 |        two shards
    depth 1, half 1    | 1 4 5'3 2 0 | 6 9'8 7 |        left rows from the front, right rows from the back

A page has only one half, and is copied back into it.
"""

from typing import Self

import numpy as np

from hornbeam.runtime import Array, Record, aligned, compiled

GROWING = np.dtype(
    [
        *((name, np.int64) for name in ("parent", "depth", "left")),  # `left` is 0 until the node is split
        ("number", np.int64),  # in the finished tree, or -1 while it is not certain to be in it
        ("may_split", np.int64),
        ("slot", np.int64),  # where its histogram is kept, or -1
        ("job", np.int64),  # the number of the job that sums its histogram, or -1
        ("score", np.float64),  # as a leaf
        # The best split found. `feature` is -1 if there is none.
        *((name, np.int64) for name in ("feature", "code", "missing_left", "listed")),
        ("threshold", np.float64),
        ("gain", np.float64),
    ]
)
FIRST, END = 0, 1
# How growing a tree ends. In the last two cases it is grown again with more room, to the same bits.
DONE, NOT_FINITE, NEEDS_TIER, NEEDS_NODES = range(4)


class Nodes(Record):
    """A *channel* is something summed over rows: each output's gradient and hessian, then perhaps a count.

    The outputs' channels come once for each tier: see quantize.py.
    """

    table: Array  # GROWING
    batch: Array  # FIRST and END of the newest nodes: the root, or pairs of children
    totals: Array  # (nodes, channels)
    left_totals: Array  # the part of `totals` that the best split sends left
    bounds: Array  # (nodes, 2 * width): each output's least and greatest weight
    keys: Array  # of each node's random draws
    listed_codes: (
        Array  # (nodes, most): the levels that a categorical split sends away from its missing values
    )
    order: Array  # (2, rows) int32
    leaf_of: Array  # for each row, once it is known
    ranges: Array  # (shards, kinds, nodes, 2); kind 1, if any, is rows that this tree does not learn from

    @classmethod
    def empty(
        cls, *, capacity: int, width: int, channels: int, rows: int, shards: int, kinds: int, listed: int
    ) -> Self:
        """With no shards, the rows lie in pages."""
        return cls(
            np.empty(capacity, GROWING),
            np.zeros(2, np.int64),
            np.zeros((capacity, channels)),
            np.zeros((capacity, channels)),
            np.empty((capacity, 2 * width)),
            np.empty(capacity, np.int64),
            np.empty((capacity, listed), np.int32),
            aligned((2 if shards else 0, rows), np.int32),
            np.empty(rows, np.uint8 if capacity <= 256 else np.int32),
            np.empty((shards or 1, kinds, capacity, 2), np.int64),
        )


@compiled
def rows_of(nodes: Nodes, node: int, shard: int, kind: int) -> Array:
    span = nodes.ranges[shard, kind, node]
    rows: Array = nodes.order[nodes.table[node].depth & (len(nodes.order) - 1)][span[FIRST] : span[END]]
    return rows


@compiled
def row_count(nodes: Nodes, node: int) -> int:
    """How many of the node's rows the tree learns from."""
    count = 0
    for shard in range(len(nodes.ranges)):
        count += nodes.ranges[shard, 0, node, END] - nodes.ranges[shard, 0, node, FIRST]
    return count
