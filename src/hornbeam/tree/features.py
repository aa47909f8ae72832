"""Which features each node may split on: column sampling and interaction constraints."""

from typing import NamedTuple

import numpy as np

from hornbeam.params import Params
from hornbeam.runtime import Array, Kernel, Record, compiled, simd
from hornbeam.runtime.draws import substream, uniform
from hornbeam.runtime.elementary import log
from hornbeam.tree.candidates import place_of
from hornbeam.tree.nodes import END, FIRST, Nodes
from hornbeam.tree.selection import move_least_first

ALL, TREE, LEVEL, NODE = range(4)
FEATURE_MASK = 2**32 - 1


class FeatureChoice(Record):
    nodes: Nodes
    weights: Array  # empty if equal
    counts: Array  # how many features each stage keeps of the stage before
    drawn: (
        Array  # (stages, features): each stage's features, in the low bits of its first `counts[stage]` items
    )
    groups: Array  # (groups, features) uint8: the features that may interact
    compatible: Array  # scratch
    tree_features: Array
    allowed: Array


@compiled
def _draw(job: FeatureChoice, stage: int, key: int) -> None:
    """Draw without replacement: the features whose exponential clocks ring first."""
    source, out = job.drawn[stage - 1], job.drawn[stage][0 : job.counts[stage - 1]]
    for index in range(len(out)):
        feature = source[index] & FEATURE_MASK
        time = uniform(key, feature) if job.counts[stage] < len(out) else 0.0
        if len(job.weights):
            time = abs(log(1 - time)) / max(job.weights[feature], 1e-30)
        out[index] = (np.int64(simd.reinterpret(np.float32(time), np.int32)) << 32) + feature
    move_least_first(out, job.counts[stage])


@compiled
def _mark(job: FeatureChoice, stage: int, marks: Array) -> None:
    marks[0 : len(marks)] = 0
    for item in job.drawn[stage][0 : job.counts[stage]]:
        marks[item & FEATURE_MASK] = 1


@compiled
def _keep_compatible(job: FeatureChoice, node: int, allowed: Array) -> None:
    """Leave the features on the node's path, and those of every group that holds the whole path."""
    table, compatible = job.nodes.table, job.compatible
    compatible[0 : len(compatible)] = 0
    for group in range(len(job.groups)):
        ancestor, holds_path = node, 1
        while ancestor:
            ancestor = table[ancestor].parent
            compatible[table[ancestor].feature] = 1
            holds_path &= job.groups[group, table[ancestor].feature]
        for feature in range(len(compatible) * holds_path):
            compatible[feature] |= job.groups[group, feature]
    for feature in range(len(allowed)):
        allowed[feature] &= compatible[feature]


@compiled
def _choose_features(job: FeatureChoice, key: int) -> None:
    nodes, depth = job.nodes, -1
    for node in range(nodes.batch[FIRST], nodes.batch[END]):
        if node and not nodes.table[node].may_split:
            continue
        first_stage = TREE if node == 0 else NODE - (nodes.table[node].depth != depth)
        depth = nodes.table[node].depth
        for stage in range(first_stage, NODE + 1):
            _draw(job, stage, substream(substream(key, stage), node if stage == NODE else depth))
        if node == 0:
            _mark(job, TREE, job.tree_features)
        _mark(job, NODE, job.allowed[place_of(nodes, node)])
        if node and len(job.groups):
            _keep_compatible(job, node, job.allowed[place_of(nodes, node)])


class FeatureStep(NamedTuple):
    choose: Kernel | None
    allowed: Array  # see Candidates
    tree_features: Array | None  # marks, if a tree gets only some


def feature_step(
    params: Params, nodes: Nodes, columns: int, batch: int, weights: Array | None
) -> FeatureStep:
    counts = [columns]
    for rate in (params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode):
        counts.append(max(1, int(np.float32(rate) * np.float32(counts[-1]))))
    if counts[NODE] == columns and not params.interaction_constraints:
        return FeatureStep(None, np.empty((0, columns), np.uint8), None)
    groups = np.zeros((len(params.interaction_constraints), columns), np.uint8)
    for group, members in zip(groups, params.interaction_constraints, strict=True):
        group[list(members)] = 1
    job = FeatureChoice(
        nodes,
        np.empty(0) if weights is None else weights / weights.max(),
        np.array(counts),
        np.tile(np.arange(columns), (len(counts), 1)),
        groups,
        np.empty(columns, np.uint8),
        np.empty(columns, np.uint8),
        np.empty((batch, columns), np.uint8),
    )
    return FeatureStep(
        Kernel(_choose_features, job), job.allowed, job.tree_features if counts[TREE] < columns else None
    )
