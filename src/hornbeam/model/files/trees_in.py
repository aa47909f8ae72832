"""From the fields of a file to trees that kernels can trust.

After these checks every walk from a root ends at a finite leaf: children lie inside their tree, follow
their parent and have no second parent, and features and categories lie inside their arrays.
"""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from hornbeam.data.schema import MAX_LEVELS
from hornbeam.errors import HornbeamError
from hornbeam.model.files.nodes_in import CONDITION, KIND, LEFT, RIGHT, Unsound, read_nodes
from hornbeam.model.files.section import damaged
from hornbeam.model.files.tree_fields import Checksum
from hornbeam.model.files.tree_index import COUNT, ID, NODE_FIELDS, PLACE_OF, SIZE_LEAF_VECTOR, TreeIndex
from hornbeam.model.forest import Tree
from hornbeam.model.node_arrays import spans, starts_of
from hornbeam.params.kinds import INT32_MAX
from hornbeam.runtime import Array

NO_CATEGORIES = np.zeros(0, np.int32)


class Bounds(NamedTuple):
    """What the rest of the file says about its trees."""

    features: int
    outputs: int
    tree_outputs: list[int]
    wide: bool  # thresholds are float64, to be taken as they are


def read_trees(stored: TreeIndex, bounds: Bounds, checksum: Checksum) -> list[Tree]:
    shapes = _shapes(stored, bounds)
    readers = (_BatchReader(stored, span, shapes[span], bounds, checksum) for span in spans(shapes))
    return [tree for reader in readers for tree in reader.trees()]


def _shapes(stored: TreeIndex, bounds: Bounds) -> list[tuple[int, int]]:
    """Each tree's number of nodes and width of leaf."""
    shapes = []
    heads = zip(stored.places[:, ID : SIZE_LEAF_VECTOR + 1, COUNT].tolist(), bounds.tree_outputs, strict=True)
    for position, ((tree_id, nodes, width), output) in enumerate(heads):
        if tree_id != position:
            raise damaged(f"in tree {position}, id is not {position}")
        if not 1 <= nodes <= INT32_MAX or width < 0:
            raise damaged(f"in tree {position}, num_nodes or size_leaf_vector is not a count")
        if not 0 <= output < bounds.outputs or (width > 1 and output):
            raise damaged(f"tree_info gives tree {position} to output {output}, of {bounds.outputs} outputs")
        if width > 1 and width != bounds.outputs:
            raise damaged(f"in tree {position}, size_leaf_vector is {width}, for {bounds.outputs} outputs")
        shapes.append((nodes, width or 1))
    return shapes


class _BatchReader:
    def __init__(
        self,
        stored: TreeIndex,
        span: slice,
        shapes: list[tuple[int, int]],
        bounds: Bounds,
        checksum: Checksum,
    ) -> None:
        self.stored = TreeIndex(stored.data, stored.places[span])
        self.span, self.bounds, self.checksum = span, bounds, checksum
        self.sizes, self.width = [nodes for nodes, _ in shapes], shapes[0][1]
        self.lengths = dict(zip(PLACE_OF, self.stored.places[:, :, COUNT].T.tolist(), strict=True))
        self.require_node_fields()  # proves the sizes, before anything is allocated
        self.starts = np.array([0, *accumulate(self.sizes)], np.int64)
        self.fields = self.stored.numbers(NODE_FIELDS[0], len(NODE_FIELDS), sum(self.sizes))

    def trees(self) -> list[Tree]:
        bounds, width = self.bounds, self.width
        try:
            self.nodes, values = read_nodes(self.fields, self.starts, bounds.features, width, bounds.wide)
        except Unsound as unsound:
            raise self.damaged_at(*unsound.args) from None
        self.checksum.add(
            "split_conditions", self.fields[CONDITION].astype(float if bounds.wide else np.float32)
        )
        weights = self.field("base_weights", np.float32, [size * width for size in self.sizes]).reshape(
            -1, width
        )
        nodes, values = self.nodes, values[:, None] if width == 1 else self.vector_values(weights)
        self.require_finite("base_weights", weights)
        rest = zip(
            pairwise(self.starts.tolist()), self.categories(), bounds.tree_outputs[self.span], strict=True
        )
        return [Tree(nodes[a:b], values[a:b], weights[a:b], codes, output) for (a, b), codes, output in rest]

    def require_node_fields(self) -> None:
        optional: tuple[str, ...] = ("split_type",)  # before XGBoost 1.3
        if self.width > 1 and not self.has("leaf_weights"):  # before XGBoost 3.2
            optional += ("loss_changes", "sum_hessian")
        for name in (*NODE_FIELDS, "parents"):  # parents follow from the children, and are not read
            if self.lengths[name] != self.sizes and (name not in optional or self.has(name)):
                self.require_lengths(name, self.sizes)

    def field(self, name: str, dtype: type, lengths: list[int]) -> Array:
        self.require_lengths(name, lengths)
        numbers: Array = self.stored.numbers(name, 1, sum(lengths))[0].astype(dtype)
        self.checksum.add(name, numbers)
        return numbers

    def has(self, name: str) -> bool:
        return any(self.lengths[name])

    def require_lengths(self, name: str, expected: list[int]) -> None:
        if (found := self.lengths[name]) != expected:
            tree = next(tree for tree, length in enumerate(found) if length != expected[tree])
            position = self.span.start + tree
            raise damaged(f"in tree {position}, {name} has {found[tree]} entries, not {expected[tree]}")

    def refuse(self, wrong: Array, nodes: Array | None, problem: Callable[[int], str]) -> None:
        """Raise for the first true item of `wrong`. Its node is in `nodes`, or else is its position."""
        if np.count_nonzero(wrong):
            first = int(wrong.argmax())
            raise self.damaged_at(first if nodes is None else int(nodes[first]), problem(first))

    def damaged_at(self, node: int, problem: str) -> HornbeamError:
        tree = int(self.starts.searchsorted(node, "right")) - 1
        return damaged(f"in tree {self.span.start + tree}, node {node - self.starts[tree]}, {problem}")

    def require_finite(self, name: str, by_node: Array) -> None:
        if np.count_nonzero(finite := np.isfinite(by_node)) < by_node.size:
            wrong = ~finite.reshape(len(by_node), -1).all(axis=1)
            self.refuse(wrong, None, lambda node: f"{name} holds {np.squeeze(by_node[node])}")

    def vector_values(self, weights: Array) -> Array:
        is_leaf, right = self.fields[LEFT] == -1, self.fields[RIGHT].astype(np.int64)
        if self.has("leaf_weights"):
            name, values = "leaf_weights", self.vector_leaves(is_leaf.nonzero()[0], right)
        else:  # before XGBoost 3.2
            self.refuse(is_leaf & (right != -1), None, lambda _: "leaf_weights is missing")
            name, values = "base_weights", weights.copy()
        values[self.nodes["left"] > 0] = 0
        self.require_finite(name, values)
        return values

    def vector_leaves(self, leaves: Array, right: Array) -> Array:
        leaf_starts = leaves.searchsorted(self.starts)
        counts = np.diff(leaf_starts)
        table = self.field("leaf_weights", np.float32, (counts * self.width).tolist())
        rows = right[leaves]
        outside = (rows < 0) | (rows >= counts.repeat(counts))
        self.refuse(outside, leaves, lambda i: f"right_children is {rows[i]}, not a row of leaf_weights")
        values = np.zeros((len(right), self.width), np.float32)
        values[leaves] = table.reshape(-1, self.width)[rows + leaf_starts[:-1].repeat(counts)]
        return values

    def categories(self) -> list[Array]:
        """Each tree's codes."""
        counts = self.lengths["categories_nodes"]
        if not any(counts) and not np.count_nonzero(self.fields[KIND]):
            return [NO_CATEGORIES] * len(counts)
        self.require_lengths("split_type", self.sizes)
        splits = self.nodes["left"].nonzero()[0]
        kinds = self.fields[KIND, splits]
        listed = self.listed_nodes(counts)
        segments, sizes, codes = self.codes(listed, counts)
        size_of, segment_of = np.zeros((2, len(self.nodes)), np.int32)
        size_of[listed], segment_of[listed] = sizes, segments
        unlike = (size_of[splits] > 0) != (kinds == 1)
        self.refuse(unlike, splits, lambda _: "split_type disagrees with categories_nodes")
        self.nodes["category_count"][splits] = size_of[splits]
        self.nodes["first_category"][splits] = segment_of[splits]
        return codes

    def listed_nodes(self, counts: list[int]) -> Array:
        ids, roots = self.field("categories_nodes", np.int64, counts), self.starts[:-1].repeat(counts)
        wrong = (ids < 0) | (ids >= np.repeat(self.sizes, counts))
        listed: Array = ids + roots
        wrong[1:] |= (listed[1:] <= listed[:-1]) & (roots[1:] == roots[:-1])
        self.refuse(wrong, roots, lambda i: f"categories_nodes holds {ids[i]}, out of range or of order")
        return listed

    def codes(self, listed: Array, counts: list[int]) -> tuple[Array, Array, list[Array]]:
        segments = self.field("categories_segments", np.int64, counts)
        sizes = self.field("categories_sizes", np.int64, counts)
        self.refuse((sizes < 1) | (sizes > INT32_MAX), listed, lambda i: f"categories_sizes is {sizes[i]}")
        offsets = starts_of(sizes)
        tree_starts = offsets[starts_of(np.array(counts))]
        apart = segments != offsets[:-1] - tree_starts[:-1].repeat(counts)
        self.refuse(
            apart, listed, lambda i: f"categories_segments is {segments[i]}, against categories_sizes"
        )
        codes = self.field("categories", np.int64, np.diff(tree_starts).tolist())
        wrong = np.diff(codes, prepend=-1) <= 0
        wrong[offsets[:-1]] = False
        wrong |= codes.view(np.uint64) >= MAX_LEVELS
        self.refuse(
            wrong, listed.repeat(sizes), lambda i: f"categories holds {codes[i]}, out of range or of order"
        )
        codes = codes.astype(np.int32)
        return segments, sizes, [codes[start:end] for start, end in pairwise(tree_starts.tolist())]
