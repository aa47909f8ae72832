"""The closed forms that every tree method shares. docs/mathematics.md derives them.

They take scalars, arrays or vectors. `score` is XGBoost's: minus twice the structure score of one leaf.
"""

from typing import Any

import numpy as np

from hornbeam.params import Params
from hornbeam.runtime import compiled, select
from hornbeam.runtime.elementary import clamp


def min_split_gain(params: Params) -> float:
    """The least float32 gain in `score` that splits. `gamma` lets an equal gain pass; γ does not."""
    with np.errstate(over="ignore"):
        if params.leaf_penalty is None:
            return float(np.float32(params.gamma))
        return float(np.nextafter(np.float32(2 * params.leaf_penalty), np.float32(np.inf)))


@compiled
def best_weight(grad: Any, hess: Any, reg_lambda: float, reg_alpha: float) -> Any:
    """The leaf weight w that minimises G·w + ½(H + λ)·w² + α·|w|."""
    shrunk = grad - clamp(grad, -reg_alpha, reg_alpha)
    return select(hess > 0, -shrunk / select(hess > 0, hess + reg_lambda, 1.0), 0.0)


@compiled
def score(grad: Any, hess: Any, weight: Any, reg_lambda: float, reg_alpha: float) -> Any:
    """Twice the loss that a leaf of this weight saves. At the best weight with α = 0 it is G² / (H + λ)."""
    return -(2 * grad * weight + (hess + reg_lambda) * weight * weight + 2 * reg_alpha * abs(weight))
