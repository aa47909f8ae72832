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


class Harvest:
    def __init__(self, grown: Grown, cuts: Cuts) -> None:
        self._grown, self._cuts, self._nodes = grown, cuts, grown.nodes.view(NODE_BYTES)
        self._has_categories = grown.listed_codes.shape[2] > 0
        if self._has_categories:
            self._make_room(0)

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
        nodes = self._nodes[place, :size].copy().view(NODE)
        return Tree(
            nodes, grown.values[place, :size].copy(), grown.weights[place, :size].copy(), categories, output
        )
