"""Losses on the difference between a margin and its label."""

from functools import cached_property
from typing import Any

import numpy as np

from hornbeam.model.links import mapped
from hornbeam.objectives.labels import ABOVE_MINUS_ONE, quantiles, variance
from hornbeam.objectives.pointwise import FollowsResiduals, Pointwise, restoring_factor
from hornbeam.objectives.rows import LANES
from hornbeam.runtime import Array, compiled, simd
from hornbeam.runtime.elementary import exp, expm1, log1p, sqrt
from hornbeam.runtime.team import Team

HUBER_INTERCEPT_STEPS = 4


class SquaredError(Pointwise):
    metric = "rmse"
    in_label_units = scales_positives = True

    @staticmethod
    @compiled
    def derivatives(margin: Any, label: Any, settings: Any) -> tuple[Any, Any]:
        return margin - label, simd.splat(1.0, LANES)


class AbsoluteError(FollowsResiduals):
    """|r| is rounded off within the typical residual, and the hessian is that of a parabola above it."""

    metric = "mae"

    @staticmethod
    @compiled
    def derivatives(margin: Any, label: Any, settings: Any) -> tuple[Any, Any]:
        residual = margin - label
        relative = residual * (1.0 / max(settings[0], 1e-100))
        hess = 1.0 / sqrt(1.0 + relative * relative)
        return residual * hess, hess

    def settings(self) -> tuple[Any, ...]:
        return (0.0,)

    def estimate_intercept(self, team: Team) -> Array:
        return self.newton_step(self.label_means, team)


class PseudoHuber(FollowsResiduals):
    """slope²·(√(1 + (r/slope)²) − 1).

    Its own hessian falls as |r|⁻³, so Newton steps would overshoot wildly beyond the slope. There the hessian
    is half that of the parabola above the loss, the least with which no step makes the loss worse. While
    typical residuals are beyond the slope, the loss is scaled up so that a typical hessian stays near 1.
    """

    metric = "mphe"

    @staticmethod
    @compiled
    def derivatives(margin: Any, label: Any, settings: Any) -> tuple[Any, Any]:
        residual, per_slope = margin - label, 1.0 / settings[1]
        relative = residual * per_slope
        shrink = 1.0 / sqrt(1.0 + relative * relative)
        weight = shrink * max(1.0, settings[0] * per_slope)
        return residual * weight, weight * max(shrink * shrink, 0.5)

    def settings(self) -> tuple[Any, ...]:
        return 0.0, abs(self.params.huber_slope)

    def estimate_intercept(self, team: Team) -> Array:
        margins = np.concatenate([quantiles(labels, self.weights, np.array([0.5])) for labels in self.labels])
        for _ in range(HUBER_INTERCEPT_STEPS):
            margins = (margins + self.newton_step(margins, team)) / 2  # a whole step may be twice too long
        return margins


class SquaredLogError(Pointwise):
    """½·d², with d = log(1 + margin) − log(1 + label).

    The loss is concave from d = 1 on, so from d = ⅓ the hessian follows a line on which steps stay in range.
    """

    metric = "rmsle"
    domain = ABOVE_MINUS_ONE

    @staticmethod
    @compiled
    def derivatives(margin: Any, label: Any, settings: Any) -> tuple[Any, Any]:
        margin = max(margin, settings[0])
        excess, slope = log1p((margin - label) / (1.0 + label)), 1.0 / (1.0 + margin)
        scaled = slope * settings[1]
        return excess * scaled, max(1.0 - excess, 0.5 + 0.5 * excess) * slope * scaled

    def settings(self) -> tuple[Any, ...]:
        # Towards −1 the hessian has no bound, and one row there would hold its whole leaf still.
        labels = self.labels if self.weights is None else self.labels[:, self.weights > 0]
        return (labels.min(axis=1) - 1) / 2, self._factor

    @cached_property
    def _log_moments(self) -> tuple[Array, Array]:
        logs = mapped(log1p, self.labels)
        return self.means(logs), np.array([variance(each, self.weights) for each in logs])

    @cached_property
    def _factor(self) -> Array:
        # Large labels have the least hessian, so it is judged a standard deviation above the middle.
        means, variances = self._log_moments
        return restoring_factor(exp(-2 * (means + sqrt(variances))))

    def gain_units(self) -> Array:
        return np.asarray(self._log_moments[1] * self._factor)

    def estimate_intercept(self, team: Team) -> Array:
        return np.asarray(expm1(self._log_moments[0]))
