"""Quantiles and expectiles: an output for each level α, all of one label."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.data.gradients import Gradients
from hornbeam.data.targets import Targets
from hornbeam.errors import HornbeamError
from hornbeam.model.links import EPSILON, EXPECTILES
from hornbeam.objectives.labels import quantiles
from hornbeam.objectives.pointwise import (
    SMALL_HESSIAN,
    SMOOTHING,
    TYPICAL,
    Pointwise,
    Smoothed,
    narrowing,
    restoring_factor,
)
from hornbeam.objectives.rows import LANES, load, narrow, part_count, runner, store32
from hornbeam.params import Params
from hornbeam.runtime import Array, Record, aligned, compiled, select, simd
from hornbeam.runtime.communicator import Communicator
from hornbeam.runtime.elementary import sigmoid, softplus, tanh32
from hornbeam.runtime.team import Team, share
from hornbeam.system.once import once

WIDTH = 0.04  # the pinball's corner is rounded off within this share of the typical residual
FLOOR_DEPTH = 4.0  # a gap's floor is this far below 0, or below its first margin
EXPECTILE_SHIFT_STEPS = 4
NARROW, FLOOR, FIRST_SLOPE, FACTOR = range(4)


def levels_of(params: Params, parameter: str, user: str) -> Array:
    if not (levels := getattr(params, parameter)):
        raise HornbeamError(f"{user} needs {parameter}, one level or a list of them.")
    return np.array(levels, np.float64)


class Quantile(Smoothed):
    one_column = True

    def __init__(self, params: Params, targets: Targets, communicator: Communicator) -> None:
        super().__init__(params, targets, communicator)
        self.levels = levels_of(params, "quantile_alpha", self.name)
        self.outputs = len(self.levels)

    @staticmethod
    @compiled
    def derivatives(margin: Any, label: Any, settings: Any) -> tuple[Any, Any]:
        typical, level = settings[TYPICAL], settings[2]
        relative = narrow((margin - label) * (1.0 / max(WIDTH * settings[SMOOTHING], 1e-100)))
        distance = max(abs(relative), 1e-6)
        side = tanh32(distance)
        signed = select(relative < 0.0, -side, select(relative > 0.0, side, 0.0))
        hess = max(side / distance * narrowing(settings), 3e-4) * (0.5 / WIDTH)
        return (signed + (1.0 - 2.0 * level)) * (0.5 * typical), hess

    def settings(self) -> tuple[Any, ...]:
        return 0.0, 0.0, self.levels

    def estimate_intercept(self, team: Team) -> Array:
        return quantiles(self.labels[0], self.weights, self.levels, self.communicator)

    def best_shift(self, margins: Array, team: Team) -> Array:
        pairs = zip(self.labels - margins, self.levels[:, None], strict=True)
        return np.concatenate(
            [quantiles(rest, self.weights, level, self.communicator) for rest, level in pairs]
        )


@compiled
def asymmetry(residual: Any, level: float) -> Any:
    return select(residual >= 0.0, 1.0 - level, level)


class Chain(Record):
    gradients: Gradients
    labels: Array
    levels: Array
    gaps: Array  # (outputs, 4): NARROW, FLOOR, FIRST_SLOPE and FACTOR
    residuals: Array  # (threads, outputs, LANES)
    parts: int


@compiled
def _gap_slope(margin: Any, gap: Any) -> tuple[Any, Any]:
    """How fast a gap grows with its margin, and how far the margin is below its floor.

    A gap that has nearly closed has no slope and could never open again. So a narrow gap is given the slope
    it began with, and a margin below the floor is drawn back up.
    """
    return select(margin < gap[NARROW], gap[FIRST_SLOPE], sigmoid(margin)), min(margin - gap[FLOOR], 0.0)


@compiled
def _differentiate_chain(job: Chain, part: int, thread: int) -> None:
    gradients, residuals = job.gradients, job.residuals[thread]
    first, end = share(len(job.labels), part, job.parts)
    for row in range(first, end, LANES):
        residual = load(gradients.margins[0], row) - load(job.labels, row)
        simd.store(residuals[0], 0, residual)
        for output in range(1, len(residuals)):
            residual += EPSILON + softplus(load(gradients.margins[output], row))
            simd.store(residuals[output], 0, residual)
        grad = hess = simd.splat(0.0, LANES)
        for output in range(len(residuals) - 1, -1, -1):
            residual = simd.load(residuals[output], 0, LANES)
            weight = asymmetry(residual, job.levels[output])
            grad, hess = grad + weight * residual, hess + weight
            slope, shortfall = simd.splat(1.0, LANES), simd.splat(0.0, LANES)
            if output:
                slope, shortfall = _gap_slope(load(gradients.margins[output], row), job.gaps[output])
            scaled = slope * job.gaps[output, FACTOR]
            store32(gradients.grad[output], row, (grad + hess * slope * shortfall) * scaled)
            store32(gradients.hess[output], row, hess * slope * scaled)


class Expectile(Pointwise):
    """Later margins stand for gaps (see `model.links`), so each moves its own expectile and all above it."""

    one_column = in_label_units = True
    fits_shift = True

    def __init__(self, params: Params, targets: Targets, communicator: Communicator) -> None:
        super().__init__(params, targets, communicator)
        self.levels = levels_of(params, "expectile_alpha", self.name)
        self.outputs = len(self.levels)

    @once
    def _first_margins(self) -> Array:
        """One Newton step from the mean for each level."""
        residuals = self.label_means - self.labels[0]
        weights = (asymmetry(residuals, level) for level in self.levels)
        sums = np.array([self.means(np.array([each * residuals, each])) for each in weights])
        expectiles = self.label_means - sums[:, 0] / np.maximum(sums[:, 1], 1e-300)
        return EXPECTILES.to_margin(np.maximum.accumulate(expectiles))

    def _gaps(self) -> Array:
        slopes, factors = sigmoid(self._first_margins), np.ones(self.outputs)
        if 0 < self.label_variances[0] < SMALL_HESSIAN:  # small gaps have small slopes
            factors[1:] = restoring_factor(np.square(slopes[1:]))
        floors = np.minimum(self._first_margins, 0) - FLOOR_DEPTH
        # A gap is narrow once its slope is falling away and it is a small part of what it was.
        narrow_below = np.minimum(floors + np.maximum(self._first_margins, 0) / 8, 0)
        return np.column_stack([narrow_below, floors, slopes, factors])

    def estimate_intercept(self, team: Team) -> Array:
        return self._first_margins.copy()

    def best_shift(self, margins: Array, team: Team) -> Array:
        """Only the first margin is shifted, which moves all the expectiles together."""
        shift = np.zeros(self.outputs)
        shift[0] = self.means(self.labels - margins[:1])[0]
        for _ in range(EXPECTILE_SHIFT_STEPS):
            shift[0] += self.newton_move(margins + shift[:, None], team)[0]
        return shift

    def bind(self, gradients: Gradients, team: Team) -> Callable[[int], None]:
        residuals = aligned((team.size, self.outputs, LANES), np.float64)
        parts = part_count(gradients.grad.size, team)
        job = Chain(gradients, self.labels[0], self.levels, self._gaps(), residuals, parts)
        run = runner(_differentiate_chain, job, team)
        return lambda round_number: run()
