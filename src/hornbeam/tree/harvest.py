"""Copying a finished tree out of the grower's memory."""

import numpy as np

from hornbeam.data.cuts import Cuts
from hornbeam.model.forest import NODE, Tree
from hornbeam.runtime import Array, Kernel, Record, compiled
from hornbeam.tree.leaves import Grown

NO_CATEGORIES = np.empty(0, np.int32)
NODE_BYTES = np.dtype((np.void, NODE.itemsize))  # NumPy copies plain bytes far faster than fields


class Listing(Record):
    grown: Grown
    features: Array
    values: Array  # of each level
    listed: Array  # scratch: zeros, between uses
    out: Array


@compiled
def _list_right_levels(job: Listing, place: int) -> int:
    """List every level that each split sends right, if there is room. Returns the room needed."""
    nodes, used = job.grown.nodes[place][0 : job.grown.sizes[place]], 0
    for entry in nodes:
        used += job.features[entry.feature].bins * (entry.category_count > 0)
    if used > len(job.out):
        return used
    used = 0
    for node in range(len(nodes)):
        entry, feature = nodes[node], job.features[nodes[node].feature]
        for code in job.grown.listed_codes[place, node][0 : entry.category_count]:
            job.listed[code - feature.has_missing] = 1
        entry.first_category = used * (entry.category_count > 0)
        for level in range(feature.bins * (entry.category_count > 0)):
            job.out[used] = job.values[feature.first_edge + level]
            used += job.listed[level] == entry.default_left
            job.listed[level] = 0
        entry.category_count = (used - entry.first_category) * (entry.category_count > 0)
    return used


class Mirroring(Record):
    grown: Grown
    node_words: Array  # `grown.nodes` as (trees, nodes, words) int64


@compiled
def _swap_with_next(rows: Array, index: int) -> None:
    for column in range(len(rows[index])):
        rows[index, column], rows[index + 1, column] = rows[index + 1, column], rows[index, column]


@compiled
def _mirror_presence_splits(job: Mirroring, place: int) -> None:
    """Turn each split that sends all present values left into one that sends them all right.

    No threshold is above infinity, so a model can only hold the second form. The tree grows in the first,
    because XGBoost's does, and the order of children decides which of them `max_leaves` lets split.
    """
    for node in job.grown.nodes[place][0 : job.grown.sizes[place]]:
        if node.threshold != node.threshold:  # `ABOVE_ALL`
            node.threshold = -np.inf
            node.default_left = 1
            _swap_with_next(job.node_words[place], node.left)
            _swap_with_next(job.grown.values[place], node.left)
            _swap_with_next(job.grown.weights[place], node.left)


class Harvest:
    def __init__(self, grown: Grown, cuts: Cuts) -> None:
        self._grown, self._cuts, self._nodes = grown, cuts, grown.nodes.view(NODE_BYTES)
        self._has_categories = grown.listed_codes.shape[2] > 0
        if self._has_categories:
            self._make_room(0)
        self._mirror: Kernel | None = None
        if cuts.features["learns_missing"].any():
            words = grown.nodes.view(np.int64).reshape(*grown.nodes.shape, -1)
            self._mirror = Kernel(_mirror_presence_splits, Mirroring(grown=grown, node_words=words))

    def _make_room(self, size: int) -> None:
        features, self._out = self._cuts.features, np.empty(size, np.int32)
        listed = np.zeros(features["bins"].max(), np.uint8)
        self._list = Kernel(
            _list_right_levels, Listing(self._grown, features, self._cuts.least_values, listed, self._out)
        )

    def tree(self, place: int, output: int) -> Tree:
        grown, size, categories = self._grown, self._grown.sizes[place], NO_CATEGORIES
        if self._has_categories:
            while (count := self._list(place)) > len(self._out):
                self._make_room(2 * count)
            categories = self._out[:count].copy()
        if self._mirror is not None:
            self._mirror(place)
        nodes = self._nodes[place, :size].copy().view(NODE)
        return Tree(
            nodes, grown.values[place, :size].copy(), grown.weights[place, :size].copy(), categories, output
        )
