"""Many trees laid end to end, so that NumPy can work on all their nodes at once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hornbeam.model.forest import NODE, Tree
from hornbeam.runtime import Array

BATCH_VALUES = 1 << 14  # a batch's arrays stay in the processor's cache


class NodeArrays(NamedTuple):
    """Consecutive trees whose leaves have one width."""

    first_tree: int
    trees: Sequence[Tree]
    nodes: Array  # NODE; children and categories are still numbered within each tree
    starts: Array  # (trees + 1,) where each tree's nodes begin
    roots: Array  # (nodes,) the root of each node's tree
    splits: Array  # the splits that a row can reach, ascending
    parents: Array  # (nodes,) -1 at roots and at nodes that no row can reach

    def tree_of(self, nodes: Array) -> Array:
        """The position in `trees` of each node's tree."""
        return self.starts.searchsorted(nodes, "right") - 1


def batches(trees: Sequence[Tree]) -> Iterator[NodeArrays]:
    for span in spans([tree.values.shape for tree in trees]):
        members = trees[span]
        nodes = joined([tree.nodes for tree in members], NODE)
        sizes = np.array([len(tree.nodes) for tree in members])
        starts = starts_of(sizes)
        roots = starts[:-1].repeat(sizes)
        splits = (nodes["left"] > 0).nonzero()[0]
        parents = parents_of(splits, nodes["left"][splits] + roots[splits], len(nodes))
        if len(nodes) > len(members) + 2 * len(splits):
            splits = drop_unreachable(splits, parents, roots)
        yield NodeArrays(span.start, members, nodes, starts, roots, splits, parents)


def spans(shapes: Sequence[tuple[int, ...]]) -> Iterator[slice]:
    """Cut trees, given as (nodes, width), into batches."""
    first, filled = 0, 0
    for position, (nodes, width) in enumerate(shapes):
        if filled >= BATCH_VALUES or width != shapes[first][1]:
            yield slice(first, position)
            first, filled = position, 0
        filled += nodes * width
    if shapes:
        yield slice(first, len(shapes))


def joined(arrays: Sequence[Array], dtype: np.dtype | type) -> Array:
    """Like `np.concatenate`, but flat, read-only, and far quicker on many small structured arrays."""
    return np.frombuffer(b"".join([array.tobytes() for array in arrays]), dtype)


def starts_of(lengths: Array) -> Array:
    starts = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=starts[1:])
    return starts


def parents_of(splits: Array, left_children: Array, nodes: int) -> Array:
    parents = np.full(nodes, -1)
    parents[left_children] = splits
    parents[1:][left_children] = splits
    return parents


def drop_unreachable(splits: Array, parents: Array, roots: Array) -> Array:
    """The splits that descend from a root. The other splits' children lose their parents."""
    reachable = ancestry(parents)[0] == roots
    parents[~reachable] = -1
    kept: Array = splits[reachable[splits]]
    return kept


def ancestry(parents: Array) -> tuple[Array, Array]:
    """Each node's topmost ancestor and its distance from it, found by doubling the step."""
    depths = (parents >= 0).astype(np.int64)
    tops = np.where(depths, parents, np.arange(len(parents)))
    while (further := depths[tops]).any():
        depths, tops = depths + further, tops[tops]
    return tops, depths
