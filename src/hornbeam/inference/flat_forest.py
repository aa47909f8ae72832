"""Trees laid end to end in the form that prediction and explanation read.

Each tree's reachable nodes are listed breadth first. A leaf leads back to itself, so a walk may go on for
longer than it needs, and many walks can advance together without a branch.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from hornbeam.model.forest import NODE, Tree
from hornbeam.runtime import Array, Kernel, Record, compiled, machine, select

FLAT_NODE = np.dtype(
    [
        ("threshold", np.float64),  # NaN at leaves and categorical splits
        ("feature", np.int32),
        ("left", np.int32),
        ("missing", np.int32),  # where NaN leads
        ("limit", np.int32),  # with `first_bit`, a categorical split's set: see `in_set`
        ("first_bit", np.int64),
    ]
)
# What only explanations and leaf ids need: a flat node's id in its own tree, its depth and its cover.
ORIGIN = np.dtype([("node", np.int32), ("depth", np.int32), ("cover", np.float32)])
# Where a tree starts in each array, the `width` outputs from `output` that it adds to, and its depth.
EXTENT = np.dtype(
    [(name, np.int64) for name in ("root", "first_value", "first_word", "output", "width", "depth")]
)

# Sets start with 256 clear bits and 256 set ones, so any test of the form `byte > n` is a set too.
RAMP = np.repeat(np.array([0, 2**32 - 1], np.uint32), 8)
SPARE_WORDS = 64  # a set is stored as bits unless that takes this many more words than listing its codes
NO_CODE = 2**31 - 2


class Capacity(NamedTuple):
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
    """Some trees, laid end to end."""

    extents: Array  # (trees + 1,) EXTENT
    nodes: Array  # (nodes,) FLAT_NODE
    origins: Array  # (nodes,) ORIGIN
    values: Array  # float64 leaf * scale: for each tree, (width, nodes)
    sets: Array  # uint32: the codes that go right at each categorical split


@compiled
def values_start(flat: FlatForest, tree: int, component: int) -> int:
    """What to add to a flat node's number to find its value for one of the tree's `width` outputs."""
    root = flat.extents[tree].root
    return flat.extents[tree].first_value + component * (flat.extents[tree + 1].root - root) - root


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


class _CopyArgs(Record):
    """The flat forest that trees are appended to, and the types of their arrays."""

    flat: FlatForest
    scales: Array  # (trees,) float64
    like_nodes: Array
    like_values: Array
    write_set: Callable[..., int]  # `_write_no_set` spares most models the compiling of `_write_set`


@compiled
def _write_set(sets: Array, word: int, out: Any, node: Any, categories: Array) -> int:
    """Store at `word` the codes that go right at a NODE, for its flat node. Returns the next free word."""
    if node.category_count == 0:
        return word
    codes = categories[node.first_category : node.first_category + node.category_count]
    limit = codes[len(codes) - 1] + 2
    words = (limit >> 5) + 1
    out.threshold = np.nan
    out.first_bit = 32 * word
    if words > len(codes) + SPARE_WORDS:
        out.limit = -1 - len(codes)
        sets[word] = select(node.default_left != 0, codes[0] + 1, 0)
        for index in range(len(codes)):
            sets[word + 1 + index] = codes[index] + 1
        return word + 1 + len(codes)
    out.limit = limit
    sets[word : word + words] = 0
    sets[word] = node.default_left == 0
    for code in codes:
        sets[word + ((code + 1) >> 5)] |= 1 << ((code + 1) & 31)
    return word + words


@compiled
def _write_no_set(sets: Array, word: int, out: Any, node: Any, categories: Array) -> int:
    return word


@compiled
def _copy_tree(
    args: _CopyArgs, tree: int, nodes_id: int, values_id: int, categories_id: int, output: int
) -> int:
    """Append one tree, and return how many columns it needs."""
    nodes, values = machine.borrow(nodes_id, args.like_nodes), machine.borrow(values_id, args.like_values)
    categories = machine.borrow(categories_id, np.int32)
    flat, origins = args.flat, args.flat.origins
    extent, following = flat.extents[tree], flat.extents[tree + 1]
    at, end = extent.root, extent.root + 1  # the nodes between these are a queue
    following.first_word = extent.first_word
    columns = origins[at].node = origins[at].depth = 0
    while at < end:
        node, out = nodes[origins[at].node], flat.nodes[at]
        origins[at].cover = node.cover
        out.feature = out.limit = out.first_bit = 0
        out.left = out.missing = at
        out.threshold = np.nan
        if node.left:
            out.threshold, out.feature = node.threshold, node.feature
            out.left, out.missing = end, end + (node.default_left == 0)
            following.first_word = args.write_set(flat.sets, following.first_word, out, node, categories)
            columns = max(columns, node.feature + 1)
            origins[end].node, origins[end + 1].node = node.left, node.left + 1
            origins[end].depth = origins[end + 1].depth = origins[at].depth + 1
            end += 2
        at += 1
    extent.output, extent.width = output, len(values[0])
    extent.depth = origins[end - 1].depth
    following.root = end
    following.first_value = extent.first_value + extent.width * (end - extent.root)
    for component in range(extent.width):
        start = values_start(flat, tree, component)
        for at in range(extent.root, end):
            flat.values[start + at] = values[origins[at].node, component] * args.scales[tree]
    return columns


class Flattener:
    """A `FlatForest` of a given capacity, and the means to fill it again and again."""

    def __init__(self, capacity: Capacity) -> None:
        self.flat = FlatForest(
            extents=np.zeros(capacity.trees + 1, EXTENT),
            nodes=np.empty(capacity.nodes, FLAT_NODE),
            origins=np.empty(capacity.nodes, ORIGIN),
            values=np.empty(capacity.values),
            sets=np.empty(len(RAMP) + capacity.words, np.uint32),
        )
        self.flat.sets[: len(RAMP)] = RAMP
        self.flat.extents["first_word"][0] = len(RAMP)
        self._args = _CopyArgs(
            flat=self.flat,
            scales=np.empty(capacity.trees),
            like_nodes=np.empty(0, NODE),
            like_values=np.empty((0, 0), np.float32),
            write_set=_write_set if capacity.words else _write_no_set,
        )
        self._copy_tree = Kernel(_copy_tree, self._args)

    def fill(self, trees: Sequence[Tree], scales: Sequence[float] | float) -> tuple[int, int]:
        """Lay out `trees`, and return how many columns they read and how many outputs they add to."""
        self._args.scales[: len(trees)] = scales
        columns = outputs = 0
        for index, tree in enumerate(trees):
            nodes = np.ascontiguousarray(tree.nodes, NODE)
            values = np.ascontiguousarray(tree.values, np.float32)
            codes = np.ascontiguousarray(tree.categories, np.int32)
            columns = max(columns, self._copy_tree(index, id(nodes), id(values), id(codes), tree.output))
            outputs = max(outputs, tree.output + values.shape[1])
        return columns, outputs

    def filled(self) -> FlatForest:
        """The trees, when they are as many as the capacity, without the room that they left unused."""
        flat, end = self.flat, self.flat.extents[-1]
        return FlatForest(
            extents=flat.extents,
            nodes=flat.nodes[: end["root"]],
            origins=flat.origins[: end["root"]],
            values=flat.values[: end["first_value"]],
            sets=flat.sets[: end["first_word"]].copy(),
        )


def has_categories(flat: FlatForest) -> bool:
    return len(flat.sets) > len(RAMP)


def split_nodes(flat: FlatForest) -> Array:
    """The positions of the nodes that are not leaves."""
    return np.flatnonzero(flat.nodes["left"] != np.arange(len(flat.nodes), dtype=np.int32))
