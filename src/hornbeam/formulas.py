"""The closed forms behind every tree, on plain numbers. docs/mathematics.md derives them.

Each function takes the gradients and hessians of a leaf's rows, or their sums. For squared error, a row's
gradient is minus its residual and its hessian is 1.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from hornbeam.errors import HornbeamError
from hornbeam.runtime.elementary import clamp
from hornbeam.tree import gain

__all__ = ["leaf_weight", "split_gain", "structure_score"]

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
    """Compute a leaf's best weight, w = −G / (H + λ).

    Parameters
    ----------
    grad : float or array-like
        The gradients of the leaf's rows, or their sum G.
    hess : float or array-like
        Their hessians, or their sum H. One hessian beside many gradients is each row's.
    reg_lambda : float, default=1.0
        λ, the L2 penalty on leaf weights.
    reg_alpha : float, default=0.0
        α, the L1 penalty on leaf weights, by which G is shrunk towards 0.
    max_delta_step : float, default=0.0
        The largest size of a leaf weight. 0 lifts the cap.

    Returns
    -------
    float
        The weight, before the learning rate.

    Examples
    --------
    >>> from hornbeam.formulas import leaf_weight
    >>> leaf_weight([-1, -2, -3], 1, reg_lambda=1)
    1.5
    """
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
    """Compute a tree's loss at its best weights, −½ Σ G² / (H + λ) + γ·leaves.

    Parameters
    ----------
    leaves : iterable of (grad, hess)
        Each leaf's gradients and hessians, as `leaf_weight` takes them.
    reg_lambda : float, default=1.0
        λ, the L2 penalty on leaf weights.
    leaf_penalty : float, default=0.0
        γ, the cost of a leaf. It is half of the training parameter `gamma`.
    reg_alpha : float, default=0.0
        α, the L1 penalty on leaf weights, by which G is shrunk towards 0.
    max_delta_step : float, default=0.0
        The largest size of a leaf weight. 0 lifts the cap.

    Returns
    -------
    float
        The score. Lower is better.

    Examples
    --------
    >>> from hornbeam.formulas import structure_score
    >>> structure_score([(-6, 3), (4, 1)], reg_lambda=1, leaf_penalty=0.5)
    -7.5
    """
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
    """Compute how much the structure score falls when one leaf becomes two.

    Parameters
    ----------
    left, right : (grad, hess)
        Each child's gradients and hessians, as `leaf_weight` takes them.
    reg_lambda : float, default=1.0
        λ, the L2 penalty on leaf weights.
    leaf_penalty : float, default=0.0
        γ, the cost of a leaf. It is half of the training parameter `gamma`.
    reg_alpha : float, default=0.0
        α, the L1 penalty on leaf weights, by which G is shrunk towards 0.
    max_delta_step : float, default=0.0
        The largest size of a leaf weight. 0 lifts the cap.

    Returns
    -------
    float
        The gain. A split is worth making if it is positive.

    Examples
    --------
    >>> from hornbeam.formulas import split_gain
    >>> split_gain((-4, 1), (4, 1), reg_lambda=1, leaf_penalty=0.5)
    7.5
    """
    whole = np.add(_sums(*left), _sums(*right))
    before, after = (
        structure_score(leaves, reg_lambda, leaf_penalty, reg_alpha=reg_alpha, max_delta_step=max_delta_step)
        for leaves in ([(whole[0], whole[1])], [left, right])
    )
    return before - after
