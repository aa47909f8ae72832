"""From trees to the fields of XGBoost's format."""

import numpy as np

from hornbeam.data.thresholds import from_float32, to_float32
from hornbeam.errors import HornbeamError
from hornbeam.model.batches import Batch, ancestry, joined, starts_of
from hornbeam.model.files.columns import NO_PARENT, PLACEHOLDER, PRUNED, Column, TreeTable
from hornbeam.model.files.limits import MOST_DEPTH
from hornbeam.params.kinds import FLOAT32_MAX
from hornbeam.runtime import Array

NONE32, NONE64 = np.zeros(0, np.int32), np.zeros(0, np.int64)


class NeedsFloat64(Exception):
    """Raised with the feature of a threshold that float32 cannot hold."""


def tree_table(batch: Batch, features: int, *, wide: bool) -> TreeTable:
    """`wide` keeps thresholds as they are, in float64."""
    nodes, splits, starts = batch.nodes, batch.splits, batch.starts
    width = batch.trees[0].values.shape[1]
    values = joined([tree.values for tree in batch.trees], np.float32)
    weights = joined([tree.weights for tree in batch.trees], np.float32)
    _check_readable(batch, values, weights)
    at_splits = nodes.take(splits)
    categorical = splits[at_splits["category_count"] > 0]

    conditions = values if width == 1 else np.full(len(nodes), PLACEHOLDER)
    conditions = conditions.astype(np.float64 if wide else np.float32)
    conditions[splits] = at_splits["threshold"] if wide else _cuts(at_splits)
    conditions[categorical] = PLACEHOLDER
    by_node = {
        "default_left": _scatter(len(nodes), 0, np.uint8, splits, at_splits["default_left"]),
        "left_children": _scatter(len(nodes), -1, np.int32, splits, at_splits["left"]),
        "loss_changes": np.fmax(nodes["gain"], -FLOAT32_MAX),  # an overflow here must not lose the model
        "parents": np.maximum(batch.parents - batch.roots, 0).astype(np.int32),
        "right_children": _scatter(len(nodes), -1, np.int32, splits, at_splits["left"] + 1),
        "split_conditions": conditions,
        "split_indices": _scatter(len(nodes), 0, np.int32, splits, at_splits["feature"]),
        "split_type": _scatter(len(nodes), 0, np.uint8, categorical, 1),
        "sum_hessian": np.fmin(nodes["cover"], FLOAT32_MAX),
    }
    by_node["parents"][starts[:-1]] = NO_PARENT if width == 1 else -1
    columns = {name: Column(array, starts) for name, array in by_node.items()}
    columns["base_weights"] = Column(weights, starts if width == 1 else starts * width)
    columns |= _category_columns(batch, categorical)
    if width > 1:
        columns["leaf_weights"] = _number_leaves(batch, by_node, values.reshape(-1, width))
    pruned = _mark_pruned(batch, by_node) if width == 1 else [0] * len(batch.trees)
    shapes = [
        (count, features, len(tree.nodes), width) for count, tree in zip(pruned, batch.trees, strict=True)
    ]
    return TreeTable(range(batch.first_tree, batch.first_tree + len(batch.trees)), columns, shapes)


def _check_readable(batch: Batch, values: Array, weights: Array) -> None:
    """Refuse to write what loading would refuse."""
    if not (finite := np.isfinite(values) & np.isfinite(weights)).all():
        node = finite.argmin() // batch.trees[0].values.shape[1]
        tree = batch.first_tree + batch.tree_of(node)
        raise HornbeamError(f"The model cannot be saved: tree {tree} has a weight that is not finite.")
    if len(batch.splits) > MOST_DEPTH and ancestry(batch.parents)[1].max() > MOST_DEPTH:
        raise HornbeamError(f"The model cannot be saved: a tree is deeper than the limit of {MOST_DEPTH:,}.")


def _scatter(length: int, fill: int, dtype: type, places: Array, values: Array | int) -> Array:
    array: Array = np.empty(length, dtype)
    array.fill(fill)
    array[places] = values
    return array


def _cuts(at_splits: Array) -> Array:
    thresholds = at_splits["threshold"].copy()
    cuts = to_float32(thresholds)
    if (changed := (from_float32(cuts) != thresholds) & (at_splits["category_count"] == 0)).any():
        raise NeedsFloat64(int(at_splits["feature"][changed.argmax()]))
    return cuts


def _category_columns(batch: Batch, splits: Array) -> dict[str, Column]:
    split_starts = code_starts = splits.searchsorted(batch.starts)
    codes, node_ids, segments, sizes = NONE32, NONE32, NONE64, NONE64
    if len(splits):
        trees = batch.tree_of(splits)
        sizes = batch.nodes["category_count"][splits].astype(np.int64)
        offsets = starts_of(sizes)
        code_starts = offsets[split_starts]
        segments = offsets[:-1] - code_starts[trees]
        held = [tree.categories for tree in batch.trees]
        sources = starts_of(np.array(list(map(len, held))))[trees] + batch.nodes["first_category"][splits]
        codes = joined(held, np.int32)[(sources - offsets[:-1]).repeat(sizes) + np.arange(offsets[-1])]
        node_ids = (splits - batch.starts[trees]).astype(np.int32)
    return {
        "categories": Column(codes, code_starts),
        "categories_nodes": Column(node_ids, split_starts),
        "categories_segments": Column(segments, split_starts),
        "categories_sizes": Column(sizes, split_starts),
    }


def _number_leaves(batch: Batch, by_node: dict[str, Array], values: Array) -> Column:
    """Vector leaves have an array of their own, and a leaf's right child is its row there."""
    leaves = (by_node["left_children"] < 0).nonzero()[0]
    leaf_starts = leaves.searchsorted(batch.starts)
    by_node["right_children"][leaves] = np.arange(len(leaves)) - leaf_starts[batch.tree_of(leaves)]
    return Column(values[leaves].reshape(-1), leaf_starts * values.shape[1])


def _mark_pruned(batch: Batch, by_node: dict[str, Array]) -> list[int]:
    """Mark the nodes that no row can reach, and count them for each tree."""
    if len(batch.nodes) == len(batch.trees) + 2 * len(batch.splits):
        return [0] * len(batch.trees)
    pruned = ((batch.parents < 0) & (by_node["parents"] != NO_PARENT)).nonzero()[0]
    by_node["split_indices"][pruned], by_node["default_left"][pruned] = PRUNED, 1
    counts: list[int] = np.diff(pruned.searchsorted(batch.starts)).tolist()
    return counts
