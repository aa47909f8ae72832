"""Copying a finished tree out of its buffer, in the form that a model keeps."""

import numpy as np

from hornbeam.binning.cuts import Cuts
from hornbeam.model.forest import NODE, Tree
from hornbeam.runtime import Array, Kernel, Record, compiled
from hornbeam.tree.finish import TreeBuffers

NO_CATEGORIES = np.empty(0, np.int32)
NODE_BYTES = np.dtype((np.void, NODE.itemsize))  # NumPy copies plain bytes far faster than fields


class RightLevelsArgs(Record):
    """What `_list_right_levels` reads, and its output."""

    buffers: TreeBuffers
    features: Array
    values: Array  # of each level
    is_listed: Array  # scratch: zeros, between uses
    out: Array


@compiled
def _list_right_levels(args: RightLevelsArgs, buffer: int) -> int:
    """List every level that each categorical split sends right, if there is room. Returns the room needed."""
    nodes, needed = args.buffers.nodes[buffer][0 : args.buffers.sizes[buffer]], 0
    for entry in nodes:
        if entry.category_count:
            needed += args.features[entry.feature].bins
    if needed > len(args.out):
        return needed
    used = 0
    for node in range(len(nodes)):
        entry, feature = nodes[node], args.features[nodes[node].feature]
        entry.first_category = 0
        if entry.category_count == 0:
            continue
        for code in args.buffers.listed_codes[buffer, node][0 : entry.category_count]:
            args.is_listed[code - feature.has_missing] = 1
        entry.first_category = used
        for level in range(feature.bins):
            args.out[used] = args.values[feature.first_edge + level]
            used += args.is_listed[level] == entry.default_left
            args.is_listed[level] = 0
        entry.category_count = used - entry.first_category
    return used


class MirrorArgs(Record):
    """The buffers in which `_mirror_presence_splits` swaps children."""

    buffers: TreeBuffers
    node_words: Array  # `buffers.nodes` as (buffers, nodes, words) int64


@compiled
def _swap_with_next(rows: Array, index: int) -> None:
    for column in range(len(rows[index])):
        rows[index, column], rows[index + 1, column] = rows[index + 1, column], rows[index, column]


@compiled
def _mirror_presence_splits(args: MirrorArgs, buffer: int) -> None:
    """Turn each split that sends all present values left into one that sends them all right.

    No threshold is above infinity, so a model can only hold the second form. The tree grows in the first,
    because XGBoost's does, and the order of children decides which of them `max_leaves` lets split.
    """
    for node in args.buffers.nodes[buffer][0 : args.buffers.sizes[buffer]]:
        if node.threshold != node.threshold:  # `ABOVE_ALL`
            node.threshold = -np.inf
            node.default_left = 1
            _swap_with_next(args.node_words[buffer], node.left)
            _swap_with_next(args.buffers.values[buffer], node.left)
            _swap_with_next(args.buffers.weights[buffer], node.left)


class TreeExporter:
    """Makes `Tree`s from the buffers that the growth loop writes."""

    def __init__(self, buffers: TreeBuffers, cuts: Cuts) -> None:
        self._buffers, self._cuts, self._nodes = buffers, cuts, buffers.nodes.view(NODE_BYTES)
        self._has_categories = bool(cuts.features["categorical"].any())
        if self._has_categories:
            self._make_room(0)
        self._mirror: Kernel | None = None
        if cuts.features["learns_missing"].any():
            words = buffers.nodes.view(np.int64).reshape(*buffers.nodes.shape, -1)
            self._mirror = Kernel(_mirror_presence_splits, MirrorArgs(buffers, words))

    def _make_room(self, size: int) -> None:
        features, self._out = self._cuts.features, np.empty(size, np.int32)
        args = RightLevelsArgs(
            buffers=self._buffers,
            features=features,
            values=self._cuts.least_values,
            is_listed=np.zeros(features["bins"].max(), np.uint8),
            out=self._out,
        )
        self._list_right_levels = Kernel(_list_right_levels, args)

    def tree(self, buffer: int, output: int) -> Tree:
        """The tree in one of the buffers."""
        buffers, size, categories = self._buffers, self._buffers.sizes[buffer], NO_CATEGORIES
        if self._has_categories:
            while (count := self._list_right_levels(buffer)) > len(self._out):
                self._make_room(2 * count)
            categories = self._out[:count].copy()
        if self._mirror is not None:
            self._mirror(buffer)
        return Tree(
            nodes=self._nodes[buffer, :size].copy().view(NODE),
            values=buffers.values[buffer, :size].copy(),
            weights=buffers.weights[buffer, :size].copy(),
            categories=categories,
            output=output,
        )
