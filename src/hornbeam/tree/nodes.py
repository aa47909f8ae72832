"""The tree being grown, as the steps of growth share it. Nothing here depends on where the rows are.

A *channel* is something summed over rows: each output's gradient and hessian, once for each tier (see
quantize.py), and then perhaps a count of rows. A *batch* is the newest nodes, which are searched together.
"""

from typing import Self

import numpy as np

from hornbeam.runtime import Array, Record, compiled

NONE = -1
RANGE = np.dtype([("first", np.int64), ("end", np.int64)])
GROWING_NODE = np.dtype(
    [
        ("parent", np.int64),
        ("depth", np.int64),
        ("left", np.int64),  # 0 until the node is split
        ("number", np.int64),  # in the finished tree, or NONE while it is not certain to be in it
        ("may_split", np.int64),
        ("rows", np.int64),  # that the tree learns from; 0 if neither it nor its sibling may split
        ("slot", np.int64),  # where the histogram pool keeps its histogram, or NONE
        ("job", np.int64),  # the number of the job that sums its histogram, or NONE
        ("score", np.float64),  # as a leaf
        # The best split found:
        ("feature", np.int64),  # NONE if there is none
        ("code", np.int64),  # the last that goes left, in a numeric split
        ("missing_left", np.int64),
        ("listed", np.int64),  # how many of its `listed_codes` are in use; 0 in a numeric split
        ("threshold", np.float64),
        ("gain", np.float64),
    ]
)
# How growing a tree ends. In the last two cases it is grown again with more room, to the same bits.
DONE, NOT_FINITE, NEEDS_TIER, NEEDS_NODES = range(4)


class NodeSums(Record):
    """What scoring a split needs to know of the nodes."""

    batch: Array  # one RANGE: the root, or pairs of children
    totals: Array  # (nodes, channels)
    bounds: Array  # (nodes, 2 * width): each output's least and greatest leaf weight
    keys: Array  # of each node's random draws


class Nodes(NodeSums):
    """All the nodes of the tree being grown, in the order in which they were made."""

    table: Array  # GROWING_NODE
    left_totals: Array  # the part of `totals` that the best split sends left
    listed_codes: Array  # (nodes, most): the levels that a categorical split parts from its missing values

    @classmethod
    def empty(cls, *, capacity: int, width: int, channels: int, max_listed: int) -> Self:
        return cls(
            batch=np.zeros(1, RANGE),
            totals=np.zeros((capacity, channels)),
            bounds=np.empty((capacity, 2 * width)),
            keys=np.empty(capacity, np.int64),
            table=np.empty(capacity, GROWING_NODE),
            left_totals=np.zeros((capacity, channels)),
            listed_codes=np.empty((capacity, max_listed), np.int32),
        )

    @property
    def batch_slice(self) -> slice:
        """The batch, for code that is not compiled."""
        return slice(*self.batch[0].item())


@compiled
def batch_of(nodes: NodeSums) -> range:
    return range(nodes.batch[0].first, nodes.batch[0].end)


@compiled
def position_in_batch(nodes: NodeSums, node: int) -> int:
    position: int = node - nodes.batch[0].first
    return position
