"""Trees laid end to end in the form that prediction and explanation read.

Each tree's reachable nodes are listed level by level. A leaf leads back to itself, so a walk may take more
steps than it needs, and many walks can advance together without a branch.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from hornbeam.model.forest import NODE, Tree
from hornbeam.runtime import Array, Kernel, Record, compiled, machine, select

STEP = np.dtype(
    [
        ("threshold", np.float64),  # NaN at leaves and categorical splits
        ("feature", np.int32),
        ("left", np.int32),
        ("missing", np.int32),  # where NaN leads
        ("limit", np.int32),  # with `first_bit`, a categorical split's set: see `in_set`
        ("first_bit", np.int64),
    ]
)
ORIGIN = np.dtype([("node", np.int32), ("level", np.int32), ("cover", np.float32)])
EXTENT = np.dtype(
    [(name, np.int64) for name in ("root", "first_value", "first_word", "output", "width", "depth")]
)

# Sets start with 256 clear bits and 256 set ones, so any test of the form `byte > n` is a set too.
RAMP = np.repeat(np.array([0, 2**32 - 1], np.uint32), 8)
SPARE_WORDS = 64  # a set is stored as bits unless that takes this many more words than listing its codes
NO_CODE = 2**31 - 2


class Room(NamedTuple):
    """Upper bounds on the lengths of a `FlatForest`'s arrays."""

    trees: int
    nodes: int
    values: int
    words: int

    @classmethod
    def needed_by(cls, trees: Sequence[Tree]) -> Self:
        nodes = values = words = 0
        for tree in trees:
            nodes += len(tree.nodes)
            values += tree.values.size
            if len(tree.categories):
                words += int(tree.nodes["category_count"].sum()) + SPARE_WORDS * len(tree.nodes)
        return cls(len(trees), nodes, values, words)


class FlatForest(Record):
    extents: Array  # (trees + 1,) EXTENT
    steps: Array  # (nodes,) STEP
    origins: Array  # (nodes,) ORIGIN
    values: Array  # float64 leaf * scale: for each tree, (width, nodes)
    sets: Array  # uint32


@compiled
def code_of(value: float) -> int:
    """How sets know a value: 0 for NaN, otherwise 1 + its category. What is no category gets `NO_CODE`."""
    whole = np.int64(select((value >= 0) & (value < NO_CODE - 1), value, NO_CODE - 1.0))
    return select(value != value, 0, whole + 1)


@compiled
def narrowed(items: Array, first: int, count: int, wanted: int, most: int) -> tuple[int, int]:
    """The start and length of a run of at most `most` ascending items that holds `wanted`, if any does."""
    while count > most:
        half = count >> 1
        first += select(items[first + half] <= wanted, half, 0)
        count -= half
    return first, count


@compiled
def in_set(sets: Array, first_bit: int, limit: int, code: int) -> int:
    """1 if a split's set holds `code`. A negative limit marks a list of that many codes instead of bits."""
    if limit < 0:
        return select(sets[narrowed(sets, first_bit >> 5, -limit, code, 1)[0]] == code, 1, 0)
    bit = first_bit + min(code, limit)
    return (sets[bit >> 5] >> (bit & 31)) & 1


class Copying(Record):
    flat: FlatForest
    scales: Array  # (trees,) float64
    like_nodes: Array
    like_values: Array
    write_set: Any


@compiled
def _write_set(sets: Array, word: int, step: Any, node: Any, categories: Array) -> int:
    """Store the codes that go right at `word`, and return the next free word."""
    if node.category_count == 0:
        return word
    codes = categories[node.first_category : node.first_category + node.category_count]
    limit = codes[len(codes) - 1] + 2
    words = (limit >> 5) + 1
    step.threshold, step.first_bit = np.nan, 32 * word
    if words > len(codes) + SPARE_WORDS:
        step.limit = -1 - len(codes)
        sets[word] = select(node.default_left != 0, codes[0] + 1, 0)
        for index in range(len(codes)):
            sets[word + 1 + index] = codes[index] + 1
        return word + 1 + len(codes)
    step.limit = limit
    sets[word : word + words] = 0
    sets[word] = node.default_left == 0
    for code in codes:
        sets[word + ((code + 1) >> 5)] |= 1 << ((code + 1) & 31)
    return word + words


@compiled
def _write_no_set(sets: Array, word: int, step: Any, node: Any, categories: Array) -> int:
    return word


@compiled
def _copy_tree(
    job: Copying, tree: int, nodes_id: int, values_id: int, categories_id: int, output: int
) -> int:
    """Append one tree, and return how many columns it needs."""
    nodes, values = machine.borrow(nodes_id, job.like_nodes), machine.borrow(values_id, job.like_values)
    categories = machine.borrow(categories_id, np.int32)
    flat = job.flat
    extent, following, origins = flat.extents[tree], flat.extents[tree + 1], flat.origins
    at, end, word, columns = extent.root, extent.root + 1, extent.first_word, 0
    origins[at].node = origins[at].level = 0
    while at < end:
        node, step = nodes[origins[at].node], flat.steps[at]
        origins[at].cover = node.cover
        step.feature = step.limit = step.first_bit = 0
        step.left = step.missing = at
        step.threshold = np.nan
        if node.left:
            step.threshold, step.feature, step.left = node.threshold, node.feature, end
            step.missing = end + (node.default_left == 0)
            word = job.write_set(flat.sets, word, step, node, categories)
            columns = max(columns, node.feature + 1)
            origins[end].node, origins[end + 1].node = node.left, node.left + 1
            origins[end].level = origins[end + 1].level = origins[at].level + 1
            end += 2
        at += 1
    extent.output, extent.width, extent.depth = output, len(values[0]), origins[end - 1].level
    place = extent.first_value
    for lane in range(extent.width):
        for at in range(extent.root, end):
            flat.values[place] = values[origins[at].node, lane] * job.scales[tree]
            place += 1
    following.root, following.first_value, following.first_word = end, place, word
    return columns


class Flattener:
    """A `FlatForest` with a given amount of room, and the means to fill it again and again."""

    def __init__(self, room: Room) -> None:
        self.room = room
        self.flat = FlatForest(
            np.zeros(room.trees + 1, EXTENT),
            np.empty(room.nodes, STEP),
            np.empty(room.nodes, ORIGIN),
            np.empty(room.values),
            np.empty(len(RAMP) + room.words, np.uint32),
        )
        self.flat.sets[: len(RAMP)] = RAMP
        self.flat.extents["first_word"][0] = len(RAMP)
        self._scales = np.empty(room.trees)
        likes = np.empty(0, NODE), np.empty((0, 0), np.float32)
        write_set = _write_set if room.words else _write_no_set
        self._copy_tree = Kernel(_copy_tree, Copying(self.flat, self._scales, *likes, write_set))

    def fill(self, trees: Sequence[Tree], scales: Sequence[float] | float) -> tuple[int, int]:
        """Lay out `trees`, and return how many columns they read and how many outputs they add to."""
        self._scales[: len(trees)] = scales
        columns = outputs = 0
        for index, tree in enumerate(trees):
            nodes = np.ascontiguousarray(tree.nodes, NODE)
            values = np.ascontiguousarray(tree.values, np.float32)
            codes = np.ascontiguousarray(tree.categories, np.int32)
            columns = max(columns, self._copy_tree(index, id(nodes), id(values), id(codes), tree.output))
            outputs = max(outputs, tree.output + values.shape[1])
        return columns, outputs

    def filled(self) -> FlatForest:
        """The trees, when they are as many as there is room for, without the room that they left unused."""
        flat, end = self.flat, self.flat.extents[-1]
        nodes, values, words = slice(end["root"]), slice(end["first_value"]), slice(end["first_word"])
        return FlatForest(
            flat.extents, flat.steps[nodes], flat.origins[nodes], flat.values[values], flat.sets[words].copy()
        )


def has_categories(flat: FlatForest) -> bool:
    return len(flat.sets) > len(RAMP)


def split_nodes(flat: FlatForest) -> Array:
    """The positions of the nodes that are not leaves."""
    return np.flatnonzero(flat.steps["left"] != np.arange(len(flat.steps), dtype=np.int32))
