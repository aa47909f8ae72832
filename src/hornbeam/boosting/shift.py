"""The shift: a constant that is fitted on top of base margins, and kept in the first round's leaves.

A base margin replaces the intercept. If it is an offset, such as the logarithm of an exposure, the
trees would spend many short steps on finding the labels' mean. Model files have no field for a constant
that is added to base margins, so it goes into leaves, which every reader adds.
"""

import numpy as np

from hornbeam.model.forest import Tree
from hornbeam.objectives import Loss
from hornbeam.runtime import Array, sums
from hornbeam.runtime.team import Team

STANDARD_ERRORS = 3.0  # a mean gradient that is nearer to 0 may be noise
STRETCH = 1.1


def fit_shift(objective: Loss, team: Team) -> Array | None:
    """The best constant for each output on top of the base margins, or None unless it is far from 0."""
    params = objective.params
    margins = objective.base_margin()
    estimates = params.base_score is None and params.boost_from_average and params.learning_rate > 0
    if margins is None or not estimates or not objective.fits_shift:
        return None
    if objective.weights is not None:
        margins = np.where(objective.weights > 0, margins, 0.0)  # or a row of no weight might overflow
    with np.errstate(all="ignore"):  # training itself reports gradients that are not finite
        grad = objective.gradients_at(margins, team).grad.astype(np.float64)
        noise = STANDARD_ERRORS * np.sqrt(objective.variances(grad) / objective.total_weight)
        is_clear = abs(objective.means(grad)) > noise
        if not is_clear.any():
            return None
        # Rounded as a leaf is, so that training starts from just what the leaves will hold.
        shift = objective.best_shift(margins, team).astype(np.float32).astype(np.float64)
        if not np.isfinite(shift).all():
            return None
        is_far = abs(shift) > objective.far_shift(margins + shift[:, None])
        if not (is_clear & is_far).any() or _are_half_trained(objective, margins, grad, team):
            return None
    return shift


def _are_half_trained(objective: Loss, margins: Array, grad: Array, team: Team) -> bool:
    """Whether the margins look like those of a model whose boosting stopped short, and is to go on.

    Those lie on the way from the usual intercept to the labels, so the loss still falls further along that
    way. Unlike an offset, they also spread too little, whatever constant is added.
    """
    way = margins - objective.estimate_intercept(team)[:, None]
    if not sums.total(objective.means(grad * way)) < 0:
        return False
    spread = margins - objective.means(margins)[:, None]
    stretched = margins + (STRETCH - 1) * spread
    stretched += objective.best_shift(stretched, team)[:, None]
    return sums.total(objective.means(objective.gradients_at(stretched, team).grad * spread)) < 0


def with_shift(trees: list[Tree], shift: Array, before: list[Tree] | None = None) -> list[Tree]:
    """A round with the shift added to the leaves of each output's first tree.

    `before` is the same round before it was pruned. Nodes that were leaves then have the shift already.
    """
    shifted = []
    outputs_done = set()
    for position, tree in enumerate(trees):
        values = tree.values.copy()
        if tree.output not in outputs_done:
            outputs_done.add(tree.output)
            leaves = tree.nodes["left"] == 0
            if before is not None:
                leaves &= before[position].nodes["left"] > 0
            values[leaves] += shift[tree.output :][: values.shape[1]].astype(np.float32)
        shifted.append(tree._replace(values=values))
    return shifted
