"""Quantiles and expectiles: an output for each α, all of one label."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.data.gradients import Gradients
from hornbeam.errors import HornbeamError
from hornbeam.model.links import EPSILON, EXPECTILES
from hornbeam.objectives.labels import quantiles
from hornbeam.objectives.pointwise import SMALL_HESSIAN, Pointwise, Smoothed, restoring_factor, smoothing
from hornbeam.objectives.rows import LANES, load, narrow, part_count, runner, store32
from hornbeam.params import Params
from hornbeam.runtime import Array, Record, aligned, compiled, select, simd
from hornbeam.runtime.elementary import sigmoid, softplus, tanh32
from hornbeam.runtime.team import Team, share
from hornbeam.system.once import once

WIDTH = 0.04  # the pinball's corner is rounded off within this share of the typical residual
FLOOR_DEPTH = 4.0  # a gap's floor is this far below 0, or below its first margin
EXPECTILE_SHIFT_STEPS = 4
GAP = np.dtype(  # between an expectile and the one below
    [
        ("narrow_below", np.float64),  # a margin
        ("floor", np.float64),  # a margin
        ("first_slope", np.float64),
        ("factor", np.float64),  # on the loss
    ]
)


def alphas_of(params: Params, parameter: str, user: str) -> Array:
    """The value of `quantile_alpha` or `expectile_alpha`, which `user`, a loss or metric, needs."""
    if not (alphas := getattr(params, parameter)):
        raise HornbeamError(f"{user} needs {parameter}, one number between 0 and 1 or a list of them.")
    return np.array(alphas, np.float64)


class ForEachAlpha(Pointwise):
    """A loss with one column of labels, and an output for each α in its `parameter`."""

    parameter: str
    one_column = in_label_units = fits_shift = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.alphas = alphas_of(self.params, self.parameter, self.name)
        self.outputs = len(self.alphas)


class Quantile(ForEachAlpha, Smoothed):
    """The pinball loss, with its corner rounded off by tanh."""

    parameter = "quantile_alpha"

    @staticmethod
    @compiled
    def derivatives(margin: Any, label: Any, settings: Array) -> tuple[Any, Any]:
        typical, width, narrowing = smoothing(settings)
        alpha = settings[2]
        relative = narrow((margin - label) * (1.0 / max(WIDTH * width, 1e-100)))
        distance = max(abs(relative), 1e-6)
        side = tanh32(distance)
        signed = select(relative < 0.0, -side, select(relative > 0.0, side, 0.0))
        hess = max(side / distance * narrowing, 3e-4) * (0.5 / WIDTH)
        return (signed + (1.0 - 2.0 * alpha)) * (0.5 * typical), hess

    def settings(self) -> tuple[Array | float, ...]:
        return *super().settings(), self.alphas

    def estimate_intercept(self, team: Team) -> Array:
        return quantiles(self.labels[0], self.weights, self.alphas, self.communicator)

    def best_shift(self, margins: Array, team: Team) -> Array:
        pairs = zip(self.labels - margins, self.alphas[:, None], strict=True)
        return np.concatenate(
            [quantiles(rest, self.weights, alpha, self.communicator) for rest, alpha in pairs]
        )


@compiled
def asymmetry(residual: Any, alpha: float) -> Any:
    """The weight of a residual: 1 − α at or above the label, and α below."""
    return select(residual >= 0.0, 1.0 - alpha, alpha)


class ExpectileArgs(Record):
    """The arguments of the kernel that differentiates all the expectiles of a row together."""

    gradients: Gradients
    labels: Array
    alphas: Array
    gaps: Array  # (outputs,) GAP
    residuals: Array  # (threads, outputs, LANES)
    parts: int


@compiled
def _gap_slope(margin: Any, gap: Any) -> tuple[Any, Any]:
    """How fast a gap grows with its margin, and how far the margin is below its floor.

    A gap that has nearly closed has no slope and could never open again. So a narrow gap is given the slope
    it began with, and a margin below the floor is drawn back up.
    """
    return select(margin < gap.narrow_below, gap.first_slope, sigmoid(margin)), min(margin - gap.floor, 0.0)


@compiled
def _differentiate(args: ExpectileArgs, part: int, thread: int) -> None:
    gradients = args.gradients
    residuals = args.residuals[thread]
    first, end = share(len(args.labels), part, args.parts)
    for row in range(first, end, LANES):
        residual = load(gradients.margins[0], row) - load(args.labels, row)
        simd.store(residuals[0], 0, residual)
        for output in range(1, len(residuals)):
            residual += EPSILON + softplus(load(gradients.margins[output], row))
            simd.store(residuals[output], 0, residual)
        grad = hess = simd.splat(0.0, LANES)
        for output in range(len(residuals) - 1, -1, -1):
            residual = simd.load(residuals[output], 0, LANES)
            weight = asymmetry(residual, args.alphas[output])
            grad, hess = grad + weight * residual, hess + weight
            slope, shortfall = simd.splat(1.0, LANES), simd.splat(0.0, LANES)
            if output:
                slope, shortfall = _gap_slope(load(gradients.margins[output], row), args.gaps[output])
            scaled = slope * args.gaps[output].factor
            store32(gradients.grad[output], row, (grad + hess * slope * shortfall) * scaled)
            store32(gradients.hess[output], row, hess * slope * scaled)


class Expectile(ForEachAlpha):
    """Squared error that weighs the two sides of the label unequally.

    Later margins stand for gaps (see `model.links`), so each moves its own expectile and all above it.
    """

    parameter = "expectile_alpha"

    @once
    def _first_margins(self) -> Array:
        """One Newton step from the mean for each α."""
        residuals = self.label_means - self.labels[0]
        weights = (asymmetry(residuals, alpha) for alpha in self.alphas)
        sums = np.array([self.means(np.array([each * residuals, each])) for each in weights])
        expectiles = self.label_means - sums[:, 0] / np.maximum(sums[:, 1], 1e-300)
        return EXPECTILES.to_margin(np.maximum.accumulate(expectiles))

    def _gaps(self) -> Array:
        gaps = np.ones(self.outputs, GAP)
        gaps["first_slope"] = sigmoid(self._first_margins)
        if 0 < self.label_variances[0] < SMALL_HESSIAN:  # small gaps have small slopes
            gaps["factor"][1:] = restoring_factor(np.square(gaps["first_slope"][1:]))
        gaps["floor"] = np.minimum(self._first_margins, 0) - FLOOR_DEPTH
        # A gap is narrow once its slope is falling away and it is a small part of what it was.
        gaps["narrow_below"] = np.minimum(gaps["floor"] + np.maximum(self._first_margins, 0) / 8, 0)
        return gaps

    def estimate_intercept(self, team: Team) -> Array:
        return self._first_margins.copy()

    def best_shift(self, margins: Array, team: Team) -> Array:
        """The shift of the first margin alone, which moves all the expectiles together."""
        shift = np.zeros(self.outputs)
        shift[0] = self.means(self.labels - margins[:1])[0]
        for _ in range(EXPECTILE_SHIFT_STEPS):
            shift[0] += self.newton_step(margins + shift[:, None], team)[0]
        return shift

    def bind(self, gradients: Gradients, team: Team) -> Callable[[int], None]:
        args = ExpectileArgs(
            gradients=gradients,
            labels=self.labels[0],
            alphas=self.alphas,
            gaps=self._gaps(),
            residuals=aligned((team.size, self.outputs, LANES), np.float64),
            parts=part_count(gradients.grad.size, team),
        )
        run = runner(_differentiate, args, team)
        return lambda round_number: run()
