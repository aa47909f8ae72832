"""From the fields of a file to trees that kernels can trust.

After these checks every walk from a root ends at a finite leaf: children lie inside their tree, follow
their parent and have no second parent, and features and categories lie inside their arrays.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hornbeam.data.schema import MOST_LEVELS
from hornbeam.data.thresholds import from_float32
from hornbeam.model.batches import ancestry, drop_unreachable, parents_of, spans, starts_of
from hornbeam.model.files.columns import Checksum, StoredTrees
from hornbeam.model.files.limits import MOST_DEPTH
from hornbeam.model.files.section import as_whole, damaged
from hornbeam.model.forest import NODE, Tree
from hornbeam.params.kinds import INT32_MAX
from hornbeam.runtime import Array

NO_CATEGORIES = np.zeros(0, np.int32)


class Bounds(NamedTuple):
    """What the rest of the file says about its trees."""

    features: int
    outputs: int
    tree_outputs: list[int]
    wide: bool  # thresholds are float64, to be taken as they are


def read_trees(stored: StoredTrees, bounds: Bounds, checksum: Checksum) -> list[Tree]:
    shapes = _shapes(stored, bounds)
    readers = (_BatchReader(stored, span, shapes[span], bounds, checksum) for span in spans(shapes))
    return [tree for reader in readers for tree in reader.trees()]


def _shapes(stored: StoredTrees, bounds: Bounds) -> list[tuple[int, int]]:
    """Each tree's number of nodes and width of leaf."""
    known: dict[tuple[Any, Any], tuple[int, int]] = {}
    shapes = []
    heads = zip(stored.ids, stored.params, bounds.tree_outputs, strict=True)
    for position, (tree_id, param, output) in enumerate(heads):
        if type(tree_id) is not int or tree_id != position:
            raise damaged(f"in tree {position}, id is not {position}")
        try:
            texts = (param["num_nodes"], param["size_leaf_vector"])
            shape = known.get(texts) or known.setdefault(texts, _shape(position, *texts))
        except (TypeError, LookupError):
            raise damaged(f"in tree {position}, tree_param lacks num_nodes or size_leaf_vector") from None
        if not 0 <= output < bounds.outputs or (shape[1] > 1 and output):
            raise damaged(f"tree_info gives tree {position} to output {output}, of {bounds.outputs} outputs")
        if shape[1] not in (1, bounds.outputs):
            raise damaged(f"in tree {position}, size_leaf_vector is {shape[1]}, for {bounds.outputs} outputs")
        shapes.append(shape)
    return shapes


def _shape(position: int, nodes: Any, width: Any) -> tuple[int, int]:
    if not 1 <= as_whole(nodes) <= INT32_MAX or as_whole(width) < 0:
        raise damaged(f"in tree {position}, num_nodes or size_leaf_vector is not a count")
    return int(nodes), max(int(width), 1)


class _BatchReader:
    def __init__(
        self,
        stored: StoredTrees,
        span: slice,
        shapes: list[tuple[int, int]],
        bounds: Bounds,
        checksum: Checksum,
    ) -> None:
        self.stored, self.span, self.bounds, self.checksum = stored, span, bounds, checksum
        self.sizes, self.width = [nodes for nodes, _ in shapes], shapes[0][1]
        self.left = self.field("left_children", np.int64)  # proves the sizes, before anything is allocated
        self.starts = starts_of(np.array(self.sizes))
        self.nodes = np.zeros(len(self.left), NODE)

    def trees(self) -> list[Tree]:
        right = self.field("right_children", np.int64)
        splits = self.structure(right)
        conditions = self.field("split_conditions", np.float64 if self.bounds.wide else np.float32)
        weights = self.field("base_weights", np.float32, [size * self.width for size in self.sizes])
        weights = weights.reshape(-1, self.width)
        values = self.values(splits, right, conditions, weights)
        self.require_finite("base_weights", weights)
        self.statistics()
        categorical, categories = self.categories(splits)
        conditions[categorical] = 0
        self.tests(splits, conditions[splits])
        nodes, bounds = self.nodes, pairwise(self.starts.tolist())
        rest = zip(bounds, categories, self.bounds.tree_outputs[self.span], strict=True)
        return [Tree(nodes[a:b], values[a:b], weights[a:b], codes, output) for (a, b), codes, output in rest]

    def field(self, name: str, dtype: type, lengths: list[int] | None = None) -> Array:
        self.require_lengths(name, self.sizes if lengths is None else lengths)
        numbers = self.stored.numbers(name, self.span, dtype)
        self.checksum.add(name, numbers)
        return numbers

    def has(self, name: str) -> bool:
        return any(self.stored.lengths(name, self.span))

    def require_lengths(self, name: str, expected: list[int]) -> None:
        if (found := self.stored.lengths(name, self.span)) != expected:
            tree = next(tree for tree, length in enumerate(found) if length != expected[tree])
            position = self.span.start + tree
            raise damaged(f"in tree {position}, {name} has {found[tree]} entries, not {expected[tree]}")

    def refuse(self, wrong: Array, nodes: Array | None, problem: Callable[[int], str]) -> None:
        """Raise for the first true item of `wrong`. Its node is in `nodes`, or else is its position."""
        if np.count_nonzero(wrong):
            first = int(wrong.argmax())
            node = first if nodes is None else int(nodes[first])
            tree = int(self.starts.searchsorted(node, "right")) - 1
            raise damaged(
                f"in tree {self.span.start + tree}, node {node - self.starts[tree]}, {problem(first)}"
            )

    def require_finite(self, name: str, by_node: Array) -> None:
        if not (finite := np.isfinite(by_node)).all():
            wrong = ~finite.reshape(len(by_node), -1).all(axis=1)
            self.refuse(wrong, None, lambda node: f"{name} holds {np.squeeze(by_node[node])}")

    def structure(self, right: Array) -> Array:
        """Check that the children make trees, and return the splits that a row can reach."""
        self.require_lengths("parents", self.sizes)  # they follow from the children, and are not read
        is_split = self.left != -1
        if self.width == 1:
            self.refuse(~is_split & (right != -1), None, lambda _: "right_children gives a leaf a child")
        splits = is_split.nonzero()[0]
        split_starts = splits.searchsorted(self.starts)
        per_tree = split_starts[1:] - split_starts[:-1]
        left = self.left[splits]
        children = left + self.starts[:-1].repeat(per_tree)
        outside = (children <= splits) | (children >= (self.starts[1:] - 1).repeat(per_tree))
        self.refuse(outside, splits, lambda i: f"left_children is {left[i]}, not a later node of the tree")
        apart = right[splits] != left + 1
        self.refuse(apart, splits, lambda i: f"right_children is {right[splits[i]]}, not {left[i] + 1}")
        parents = parents_of(splits, children, len(self.left))
        shared = (parents[children] != splits) | (parents[1:][children] != splits)
        self.refuse(shared, splits, lambda i: f"left_children is {left[i]}, but another node has that child")
        if max(self.sizes) > 2 * MOST_DEPTH:
            too_deep = ancestry(parents)[1] > MOST_DEPTH
            self.refuse(too_deep, None, lambda _: f"the depth passes the limit of {MOST_DEPTH:,}")
        if len(self.left) > len(self.sizes) + 2 * len(splits):
            return drop_unreachable(splits, parents, self.starts[:-1].repeat(self.sizes))
        return splits

    def values(self, splits: Array, right: Array, conditions: Array, weights: Array) -> Array:
        if self.width == 1:
            name, values = "split_conditions", conditions.astype(np.float32).reshape(-1, 1)
        elif self.has("leaf_weights"):
            name, values = "leaf_weights", self.vector_leaves(right)
        else:  # before XGBoost 3.2
            self.refuse((self.left == -1) & (right != -1), None, lambda _: "leaf_weights is missing")
            name, values = "base_weights", weights.copy()
        values[splits] = 0
        self.require_finite(name, values)
        return values

    def vector_leaves(self, right: Array) -> Array:
        leaves = (self.left == -1).nonzero()[0]
        leaf_starts = leaves.searchsorted(self.starts)
        counts = np.diff(leaf_starts)
        table = self.field("leaf_weights", np.float32, (counts * self.width).tolist())
        rows = right[leaves]
        outside = (rows < 0) | (rows >= counts.repeat(counts))
        self.refuse(outside, leaves, lambda i: f"right_children is {rows[i]}, not a row of leaf_weights")
        values = np.zeros((len(right), self.width), np.float32)
        values[leaves] = table.reshape(-1, self.width)[rows + leaf_starts[:-1].repeat(counts)]
        return values

    def statistics(self) -> None:
        if self.width > 1 and not self.has("leaf_weights"):  # before XGBoost 3.2 such trees had none
            return
        self.nodes["gain"] = gains = self.field("loss_changes", np.float32)
        self.nodes["cover"] = covers = self.field("sum_hessian", np.float32)
        self.refuse(~(gains > -np.inf), None, lambda node: f"loss_changes holds {gains[node]}")
        self.require_finite("sum_hessian", covers)

    def tests(self, splits: Array, conditions: Array) -> None:
        features = self.field("split_indices", np.int64)[splits]
        defaults = self.field("default_left", np.int64)[splits]
        width = self.bounds.features
        outside = features.view(np.uint64) >= width
        self.refuse(outside, splits, lambda i: f"split_indices is {features[i]}, of {width} features")
        self.refuse(defaults.view(np.uint64) > 1, splits, lambda i: f"default_left is {defaults[i]}")
        self.refuse(np.isnan(conditions), splits, lambda _: "split_conditions holds nan")
        self.nodes["threshold"][splits] = conditions if self.bounds.wide else from_float32(conditions)
        self.nodes["feature"][splits] = features
        self.nodes["left"][splits] = self.left[splits]
        self.nodes["default_left"][splits] = defaults

    def categories(self, splits: Array) -> tuple[Array, list[Array]]:
        """The categorical splits, and each tree's codes."""
        counts = self.stored.lengths("categories_nodes", self.span)
        if not any(counts) and not self.has("split_type"):  # before XGBoost 1.3
            return splits[:0], [NO_CATEGORIES] * len(counts)
        kinds = self.field("split_type", np.int64)[splits]
        if not any(counts) and not np.count_nonzero(kinds):
            return splits[:0], [NO_CATEGORIES] * len(counts)
        self.refuse(kinds.view(np.uint64) > 1, splits, lambda i: f"split_type is {kinds[i]}")
        listed = self.listed_nodes(counts)
        segments, sizes, codes = self.codes(listed, counts)
        size_of, segment_of = np.zeros((2, len(self.nodes)), np.int32)
        size_of[listed], segment_of[listed] = sizes, segments
        unlike = (size_of[splits] > 0) != (kinds == 1)
        self.refuse(unlike, splits, lambda _: "split_type disagrees with categories_nodes")
        self.nodes["category_count"][splits] = size_of[splits]
        self.nodes["first_category"][splits] = segment_of[splits]
        return splits[kinds == 1], codes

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
        wrong |= codes.view(np.uint64) >= MOST_LEVELS
        self.refuse(
            wrong, listed.repeat(sizes), lambda i: f"categories holds {codes[i]}, out of range or of order"
        )
        codes = codes.astype(np.int32)
        return segments, sizes, [codes[start:end] for start, end in pairwise(tree_starts.tolist())]
