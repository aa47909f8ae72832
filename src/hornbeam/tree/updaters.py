"""Revising a tree that already exists: `refresh` and `prune`."""

import numpy as np

from hornbeam.model.forest import Tree
from hornbeam.params import Params
from hornbeam.runtime import Array
from hornbeam.runtime.elementary import clamp
from hornbeam.tree.gain import best_weight, min_split_gain, score


def _splits_by_depth(tree: Tree) -> list[Array]:
    """The splits at each depth."""
    left, by_depth, nodes = tree.nodes["left"], [], np.zeros(1, np.int64)
    while len(splits := nodes[left[nodes] > 0]):
        by_depth.append(splits)
        nodes = np.concatenate([left[splits], left[splits] + 1])
    return by_depth


def refresh(tree: Tree, leaves: Array, grad: Array, hess: Array, params: Params) -> Tree:
    """The tree with new statistics, and leaves if `refresh_leaf`, from gradients of shape (width, rows)."""
    nodes, left = tree.nodes.copy(), tree.nodes["left"]
    sums = np.array([[np.bincount(leaves, output, len(nodes)) for output in kind] for kind in (grad, hess)]).T
    for splits in reversed(_splits_by_depth(tree)):
        sums[splits] = sums[left[splits]] + sums[left[splits] + 1]
    penalties, limit = (params.reg_lambda, params.reg_alpha), params.max_delta_step or np.inf
    weights = clamp(best_weight(sums[..., 0], sums[..., 1], *penalties), -limit, limit)
    scores = score(sums[..., 0], sums[..., 1], weights, *penalties).sum(axis=1)
    nodes["cover"] = sums[..., 1].sum(axis=1)
    nodes["gain"][left > 0] = scores[left[left > 0]] + scores[left[left > 0] + 1] - scores[left > 0]
    values = tree.values
    if params.refresh_leaf:
        rate = params.learning_rate / params.num_parallel_tree
        values = np.where(left[:, None] > 0, 0, weights * rate).astype(np.float32, order="C")
    return tree._replace(nodes=nodes, values=values, weights=weights.astype(np.float32, order="C"))


def prune(tree: Tree, params: Params) -> Tree:
    """The tree without the splits that, from the bottom up, gain less than gamma or lie below `max_depth`."""
    nodes, values = tree.nodes.copy(), tree.values.copy()
    left = nodes["left"]
    for depth, splits in reversed(list(enumerate(_splits_by_depth(tree)))):
        weak = (nodes["gain"][splits] < min_split_gain(params)) | (0 < params.max_depth <= depth)
        cut = splits[weak & (left[left[splits]] == 0) & (left[left[splits] + 1] == 0)]
        for field in ("left", "feature", "threshold", "default_left", "category_count"):
            nodes[field][cut] = 0
        values[cut] = tree.weights[cut] * (params.learning_rate / params.num_parallel_tree)
    return tree._replace(nodes=nodes, values=values)
