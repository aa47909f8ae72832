"""Which features each node may split on: column sampling and interaction constraints."""

from typing import NamedTuple

import numpy as np

from hornbeam.runtime import Array, Kernel, Record, compiled, simd
from hornbeam.runtime.draws import substream, uniform
from hornbeam.runtime.elementary import log
from hornbeam.tree.config import TreeConfig
from hornbeam.tree.nodes import Nodes, batch_of, position_in_batch
from hornbeam.tree.selection import move_least_first

ALL, BY_TREE, BY_DEPTH, BY_NODE = range(4)  # the stages, each of which draws from the one before
FEATURE_MASK = 2**32 - 1


class FeatureSamplingArgs(Record):
    """The state of drawing features, and the marks that result."""

    nodes: Nodes
    feature_weights: Array
    is_weighted: int
    counts: Array  # how many features each stage keeps
    drawn: Array  # (stages, features): each stage's features, in the low bits of its first items
    constraints: Array  # (sets, features) uint8: the features that may interact
    compatible: Array  # scratch
    tree_features: Array
    allowed: Array


@compiled
def _draw(args: FeatureSamplingArgs, stage: int, key: int) -> None:
    """Weighted sampling without replacement, by the least exponential variates (Efraimidis–Spirakis)."""
    source, out = args.drawn[stage - 1], args.drawn[stage][0 : args.counts[stage - 1]]
    for index in range(len(out)):
        feature = source[index] & FEATURE_MASK
        variate = uniform(key, feature) if args.counts[stage] < len(out) else 0.0
        if args.is_weighted:
            variate = abs(log(1 - variate)) / max(args.feature_weights[feature], 1e-30)
        out[index] = (np.int64(simd.reinterpret(np.float32(variate), np.int32)) << 32) + feature
    move_least_first(out, args.counts[stage])


@compiled
def _mark(args: FeatureSamplingArgs, stage: int, marks: Array) -> None:
    marks[0 : len(marks)] = 0
    for item in args.drawn[stage][0 : args.counts[stage]]:
        marks[item & FEATURE_MASK] = 1


@compiled
def _keep_compatible(args: FeatureSamplingArgs, node: int, allowed: Array) -> None:
    """Leave the features on the node's path, and those of every constraint that holds the whole path."""
    table, compatible = args.nodes.table, args.compatible
    compatible[0 : len(compatible)] = 0
    for number in range(len(args.constraints)):
        members, ancestor, holds_path = args.constraints[number], node, 1
        while ancestor:
            ancestor = table[ancestor].parent
            compatible[table[ancestor].feature] = 1
            holds_path &= members[table[ancestor].feature]
        if holds_path:
            for feature in range(len(compatible)):
                compatible[feature] |= members[feature]
    for feature in range(len(allowed)):
        allowed[feature] &= compatible[feature]


@compiled
def _sample_features(args: FeatureSamplingArgs, key: int) -> None:
    """Mark the features that each node of the batch may split on. At the root, mark the tree's too."""
    nodes, depth = args.nodes, -1
    for node in batch_of(nodes):
        if node and not nodes.table[node].may_split:
            continue
        first_stage = BY_NODE if nodes.table[node].depth == depth else BY_DEPTH
        depth = nodes.table[node].depth
        for stage in range(first_stage if node else BY_TREE, BY_NODE + 1):
            _draw(args, stage, substream(substream(key, stage), node if stage == BY_NODE else depth))
        allowed = args.allowed[position_in_batch(nodes, node)]
        _mark(args, BY_NODE, allowed)
        if node == 0:
            _mark(args, BY_TREE, args.tree_features)
        elif len(args.constraints):
            _keep_compatible(args, node, allowed)


class FeatureSampling(NamedTuple):
    """The step that draws features, and the marks that it sets. Each is None if it would mark them all."""

    sample: Kernel | None
    allowed: Array | None  # (batch, features) uint8
    tree_features: Array | None  # (features,) uint8


def feature_sampling(config: TreeConfig, nodes: Nodes) -> FeatureSampling:
    """The step that applies `colsample_*` and `interaction_constraints`."""
    params, weights, columns = config.params, config.feature_weights, len(config.features)
    counts = [columns]
    for rate in (params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode):
        counts.append(max(1, int(np.float32(rate) * np.float32(counts[-1]))))
    if counts[BY_NODE] == columns and not params.interaction_constraints:
        return FeatureSampling(None, None, None)
    constraints = np.zeros((len(params.interaction_constraints), columns), np.uint8)
    for marks, members in zip(constraints, params.interaction_constraints, strict=True):
        marks[list(members)] = 1
    args = FeatureSamplingArgs(
        nodes=nodes,
        feature_weights=np.empty(0) if weights is None else weights / weights.max(),
        is_weighted=weights is not None,
        counts=np.array(counts),
        drawn=np.tile(np.arange(columns), (len(counts), 1)),
        constraints=constraints,
        compatible=np.empty(columns, np.uint8),
        tree_features=np.empty(columns, np.uint8),
        allowed=np.empty((config.batch_size, columns), np.uint8),
    )
    tree_features = args.tree_features if counts[BY_TREE] < columns else None
    return FeatureSampling(Kernel(_sample_features, args), args.allowed, tree_features)
