"""The closed forms behind every tree, on plain numbers. docs/mathematics.md derives them.

Each function takes the gradients and hessians of a leaf's rows, or their sums. For squared error, a row's
gradient is minus its residual and its hessian is 1.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from hornbeam.errors import HornbeamError
from hornbeam.runtime.elementary import clamp
from hornbeam.tree import gain

Leaf = tuple[ArrayLike, ArrayLike]


def _sums(grad: ArrayLike, hess: ArrayLike) -> tuple[float, float]:
    """G and H. One hessian beside many gradients is each row's."""
    grads, hessians = np.broadcast_arrays(np.asarray(grad, float), np.asarray(hess, float))
    return float(grads.sum()), float(hessians.sum())


def leaf_weight(
    grad: ArrayLike,
    hess: ArrayLike,
    reg_lambda: float = 1.0,
    *,
    reg_alpha: float = 0.0,
    max_delta_step: float = 0.0,
) -> float:
    """w = −G / (H + λ), with G shrunk by α and w limited by `max_delta_step`."""
    if not min(reg_lambda, reg_alpha, max_delta_step) >= 0:
        raise HornbeamError("reg_lambda, reg_alpha and max_delta_step must be at least 0.")
    limit = max_delta_step or math.inf
    return float(clamp(gain.best_weight(*_sums(grad, hess), reg_lambda, reg_alpha), -limit, limit))


def structure_score(
    leaves: Iterable[Leaf],
    reg_lambda: float = 1.0,
    leaf_penalty: float = 0.0,
    *,
    reg_alpha: float = 0.0,
    max_delta_step: float = 0.0,
) -> float:
    """−½ Σ G² / (H + λ) + γ·leaves over `(grad, hess)` pairs, with γ = `leaf_penalty`. Lower is better."""
    total = 0.0
    for leaf in leaves:
        weight = leaf_weight(*leaf, reg_lambda, reg_alpha=reg_alpha, max_delta_step=max_delta_step)
        total += leaf_penalty - gain.score(*_sums(*leaf), weight, reg_lambda, reg_alpha) / 2
    return total


def split_gain(
    left: Leaf,
    right: Leaf,
    reg_lambda: float = 1.0,
    leaf_penalty: float = 0.0,
    *,
    reg_alpha: float = 0.0,
    max_delta_step: float = 0.0,
) -> float:
    """How much the structure score falls when one leaf becomes two, each a `(grad, hess)` pair."""
    whole = np.add(_sums(*left), _sums(*right))
    before, after = (
        structure_score(leaves, reg_lambda, leaf_penalty, reg_alpha=reg_alpha, max_delta_step=max_delta_step)
        for leaves in ([(whole[0], whole[1])], [left, right])
    )
    return before - after
