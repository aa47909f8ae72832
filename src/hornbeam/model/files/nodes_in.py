"""Checking the fields that a file gives each node, and making nodes of them."""

from typing import Any

import numpy as np

from hornbeam.data.thresholds import least_rounding_to
from hornbeam.model.files.tree_fields import ArrayTypes, kernel_of
from hornbeam.model.files.tree_index import NODE_FIELDS
from hornbeam.model.forest import NODE
from hornbeam.runtime import Array, compiled, machine

LEFT, RIGHT, FEATURE, DEFAULT, KIND, CONDITION, GAIN, COVER = range(len(NODE_FIELDS))
PROBLEMS = (
    "",
    "right_children gives a leaf a child",
    "left_children is {left_children:.0f}, not a later node of the tree",
    "right_children is {right_children:.0f}, not {sibling:.0f}",
    "left_children is {left_children:.0f}, but another node has that child",
    "split_indices is {split_indices:.0f}, of {features} features",
    "default_left is {default_left:.0f}",
    "split_type is {split_type:.0f}",
    "split_conditions holds {split_conditions}",
    "loss_changes holds {loss_changes}",
    "sum_hessian holds {sum_hessian}",
)
KINDS_OF_PROBLEM = len(PROBLEMS)
SOUND, LEAF_HAS_CHILD, CHILD_OUTSIDE, CHILDREN_APART, CHILD_SHARED = range(5)
BAD_FEATURE, BAD_DEFAULT, BAD_KIND, BAD_CONDITION, BAD_GAIN, BAD_COVER = range(5, KINDS_OF_PROBLEM)
ORPHAN, REACHABLE, UNREACHABLE = 0, 1, -1  # a node's standing: it has no parent yet, or that of its parent


class Unsound(Exception):
    """Raised with a node's position and what is wrong with it."""


@compiled
def _link(fields: Array, at: int, root: int, end: int, standings: Array) -> int:
    """Check a split's children and mark them as taken. Return the problem, if any."""
    left = fields[LEFT, at]
    if (left <= at - root) | (left >= end - root - 1):
        return CHILD_OUTSIDE
    if fields[RIGHT, at] != left + 1:
        return CHILDREN_APART
    child = root + np.int64(left)
    if (standings[child] != ORPHAN) | (standings[child + 1] != ORPHAN):
        return CHILD_SHARED
    standings[child] = standings[child + 1] = REACHABLE if standings[at] == REACHABLE else UNREACHABLE
    return SOUND


@compiled
def _read_test(fields: Array, at: int, features: int, wide: int, node: Any) -> int:
    """Fill in a split's feature, threshold and default direction. Return the problem, if any."""
    feature, default, kind = fields[FEATURE, at], fields[DEFAULT, at], fields[KIND, at]
    condition = fields[CONDITION, at] if kind == 0 else 0.0
    if (feature < 0) | (feature >= features):
        return BAD_FEATURE
    if (default < 0) | (default > 1):
        return BAD_DEFAULT
    if (kind < 0) | (kind > 1):
        return BAD_KIND
    node.threshold = condition if wide else least_rounding_to(np.float32(condition))
    node.feature, node.left, node.default_left = np.int64(feature), np.int64(fields[LEFT, at]), default == 1
    return SOUND if condition == condition else BAD_CONDITION


@compiled
def _read_nodes(
    types: ArrayTypes,
    fields_id: int,
    starts_id: int,
    nodes_id: int,
    values_id: int,
    standings_id: int,
    features: int,
    width: int,
    wide: int,
) -> int:
    """Fill the nodes and values. The first unsound node gives `node * KINDS_OF_PROBLEM + problem`."""
    fields, starts = machine.borrow(fields_id, types.float64s), machine.borrow(starts_id, np.int64)
    nodes, values = machine.borrow(nodes_id, types.nodes), machine.borrow(values_id, np.float32)
    standings = machine.borrow(standings_id, np.int32)
    for tree in range(len(starts) - 1):
        root, end = starts[tree], starts[tree + 1]
        standings[root] = REACHABLE
        for at in range(root, end):
            node = nodes[at]
            is_split = fields[LEFT, at] != -1
            node.gain, node.cover = fields[GAIN, at], fields[COVER, at]
            if is_split:
                problem = _link(fields, at, root, end, standings)
            else:
                problem = LEAF_HAS_CHILD if (width == 1) & (fields[RIGHT, at] != -1) else SOUND
            if is_split & (standings[at] == REACHABLE):
                problem = problem or _read_test(fields, at, features, wide, node)
            elif width == 1:
                values[at] = fields[CONDITION, at]
                problem = problem or (SOUND if values[at] - values[at] == 0 else BAD_CONDITION)
            problem = problem or (SOUND if node.gain > -np.inf else BAD_GAIN)
            problem = problem or (SOUND if node.cover - node.cover == 0 else BAD_COVER)
            if problem:
                return int(at * KINDS_OF_PROBLEM + problem)
    return SOUND


def read_nodes(fields: Array, starts: Array, features: int, width: int, wide: bool) -> tuple[Array, Array]:
    """The nodes, and if `width` is 1 their values, from `(NODE_FIELDS, nodes)` float64."""
    count = fields.shape[1]
    nodes, values = np.zeros(count, NODE), np.zeros(count, np.float32)
    standings = np.full(count, ORPHAN, np.int32)
    arrays = id(fields), id(starts), id(nodes), id(values), id(standings)
    if outcome := kernel_of(_read_nodes)(*arrays, features, width, wide):
        node, problem = divmod(outcome, KINDS_OF_PROBLEM)
        found = dict(zip(NODE_FIELDS, fields[:, node], strict=True))
        found |= {name: np.float32(found[name]) for name in NODE_FIELDS[CONDITION:]}
        sibling = fields[LEFT, node] + 1
        raise Unsound(node, PROBLEMS[problem].format(**found, sibling=sibling, features=features))
    return nodes, values
