"""A tree's reachable nodes as Python values, in the order and the terms of XGBoost's dumps."""

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from hornbeam.data.thresholds import is_ordinary
from hornbeam.model.forest import Tree
from hornbeam.model.inspection.feature_map import FeatureMap, as_shown
from hornbeam.model.model import Model
from hornbeam.model.node_arrays import batches


class LeafOutline(NamedTuple):
    """A leaf as dumps show it."""

    id: int
    depth: int
    cover: float
    values: list[float]


class SplitOutline(NamedTuple):
    """A split as dumps show it. `yes`, `no` and `missing` are the children that rows go to."""

    id: int
    depth: int
    cover: float
    gain: float
    feature: int
    threshold: float | None  # None if the split is categorical or on an indicator
    condition: str  # the threshold as text
    codes: list[int]
    left: int
    yes: int
    no: int
    missing: int

    @property
    def is_indicator(self) -> bool:
        return self.threshold is None and not self.codes


NodeOutline: TypeAlias = LeafOutline | SplitOutline


def outlines(model: Model, features: FeatureMap) -> Iterator[list[NodeOutline]]:
    """Each tree's nodes, depth first."""
    absent_is_missing = model.schema.sparse_absent == "missing"
    for batch in batches(model.forest.trees):
        thresholds = batch.nodes["threshold"]
        shown, ordinary = as_shown(thresholds).tolist(), is_ordinary(thresholds).tolist()
        for tree, start in zip(batch.trees, batch.starts.tolist(), strict=False):
            own = slice(start, start + len(tree.nodes))
            yield list(_depth_first(tree, shown[own], ordinary[own], features, absent_is_missing))


def _depth_first(
    tree: Tree, thresholds: list[float], ordinary: list[bool], features: FeatureMap, absent_is_missing: bool
) -> Iterator[NodeOutline]:
    records, values = tree.nodes.tolist(), tree.values.tolist()
    stack = [(0, 0)]
    while stack:
        node, depth = stack.pop()
        _, feature, left, gain, cover, first, count, default_left = records[node]
        if not left:
            yield LeafOutline(node, depth, cover, values[node])
            continue
        right = left + 1
        kind = features.type(feature)
        stack += ((right, depth + 1), (left, depth + 1))
        threshold, condition = None, ""
        codes = []
        yes = left
        if count:
            codes = tree.categories[first : first + count].tolist()
            yes = right
        elif kind == "i" and (absent_is_missing or (0 < thresholds[node] <= 1 and default_left)):
            # An indicator's no is the way of missing values. If 0 is a value, it must go that way too.
            yes = right if default_left else left
        else:
            threshold, condition = thresholds[node], _condition(thresholds[node], ordinary[node], kind)
        yield SplitOutline(
            id=node,
            depth=depth,
            cover=cover,
            gain=gain,
            feature=feature,
            threshold=threshold,
            condition=condition,
            codes=codes,
            left=left,
            yes=yes,
            no=right if yes == left else left,
            missing=left if default_left else right,
        )


def _condition(threshold: float, ordinary: bool, kind: str) -> str:
    """A threshold as text."""
    if kind == "int" and math.isfinite(threshold):
        return str(math.ceil(threshold))
    return f"{threshold:.9g}" if ordinary else repr(threshold)
