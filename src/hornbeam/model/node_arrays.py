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
        return span_holding(self.starts, nodes)


def batches(trees: Sequence[Tree]) -> Iterator[NodeArrays]:
    """The trees, some at a time."""
    for span in spans([tree.values.shape for tree in trees]):
        members = trees[span]
        nodes = joined([tree.nodes for tree in members], NODE)
        sizes = np.array([len(tree.nodes) for tree in members])
        starts = starts_of(sizes)
        roots = starts[:-1].repeat(sizes)
        splits = (nodes["left"] > 0).nonzero()[0]
        left_children = nodes["left"][splits] + roots[splits]
        parents = np.full(len(nodes), -1)
        parents[left_children] = parents[left_children + 1] = splits
        if len(nodes) > len(members) + 2 * len(splits):  # some have been pruned
            is_reachable = _topmost_ancestors(parents) == roots
            parents[~is_reachable] = -1
            splits = splits[is_reachable[splits]]
        yield NodeArrays(
            first_tree=span.start,
            trees=members,
            nodes=nodes,
            starts=starts,
            roots=roots,
            splits=splits,
            parents=parents,
        )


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
    """Where spans of these lengths begin when laid end to end, and where the last ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=starts[1:])
    return starts


def span_holding(starts: Array, positions: Array | int) -> Array:
    """For spans that begin at `starts`, the number of the one that holds each of `positions`."""
    return np.asarray(starts.searchsorted(positions, "right") - 1)


def _topmost_ancestors(parents: Array) -> Array:
    """Each node's topmost ancestor. Every pass doubles the distance that has been climbed."""
    tops = np.where(parents >= 0, parents, np.arange(len(parents)))
    while ((higher := tops[tops]) != tops).any():
        tops = higher
    return tops
