"""Errors of predicted amounts."""

import math
from typing import Any

from hornbeam.errors import HornbeamError
from hornbeam.metrics.pointwise import Pointwise
from hornbeam.model.links import EPSILON, LOG
from hornbeam.objectives.labels import ABOVE_MINUS_ONE, NOT_NEGATIVE, NOT_ZERO, POSITIVE
from hornbeam.objectives.quantiles import asymmetry, levels_of
from hornbeam.runtime import compiled, sums
from hornbeam.runtime.elementary import exp, expm1, log, log1p, log_gamma, sqrt
from hornbeam.system.once import once


class RootMeanSquare(Pointwise):
    @staticmethod
    @compiled
    def term(prediction: Any, label: Any, settings: Any) -> Any:
        return (prediction - label) * (prediction - label)

    def finish(self, mean: float) -> float:
        return math.sqrt(mean)


class RootMeanSquareLog(RootMeanSquare):
    domain = ABOVE_MINUS_ONE

    @staticmethod
    @compiled
    def term(prediction: Any, label: Any, settings: Any) -> Any:
        error = log1p(max(prediction, EPSILON - 1.0)) - log1p(label)
        return error * error


class Absolute(Pointwise):
    @staticmethod
    @compiled
    def term(prediction: Any, label: Any, settings: Any) -> Any:
        return abs(prediction - label)


class RelativeAbsolute(Pointwise):
    domain = NOT_ZERO

    @staticmethod
    @compiled
    def term(prediction: Any, label: Any, settings: Any) -> Any:
        return abs((prediction - label) / label)


class PseudoHuber(Pointwise):
    @staticmethod
    @compiled
    def term(prediction: Any, label: Any, settings: Any) -> Any:
        square = (prediction - label) * (prediction - label)
        return square / (1.0 + sqrt(1.0 + square * settings[0]))

    def settings(self) -> tuple[Any, ...]:
        slope = self.request.params.huber_slope
        return (1 / slope / slope,)


class Pinball(Pointwise):
    parameter = "quantile_alpha"

    @staticmethod
    @compiled
    def term(prediction: Any, label: Any, settings: Any) -> Any:
        return asymmetry(prediction - label, settings[0]) * abs(prediction - label)

    def settings(self) -> tuple[Any, ...]:
        levels = levels_of(self.request.params, self.parameter, self.name)
        if len(levels) not in (1, self.request.outputs):
            raise HornbeamError(
                f"{self.parameter} has {len(levels)} levels for {self.request.outputs} outputs."
            )
        return (levels,)


class Expectile(Pinball):
    parameter = "expectile_alpha"

    @staticmethod
    @compiled
    def term(prediction: Any, label: Any, settings: Any) -> Any:
        return asymmetry(prediction - label, settings[0]) * (prediction - label) * (prediction - label)


class Poisson(Pointwise):
    domain, link = NOT_NEGATIVE, LOG

    @staticmethod
    @compiled
    def term(margin: Any, label: Any, settings: Any) -> Any:
        return exp(margin) - label * margin

    @once
    def _log_factorial(self) -> float:
        weights, communicator = self.request.weights, self.request.communicator
        means = [sums.mean(log_gamma(labels + 1), weights, communicator) for labels in self.labels]
        return math.fsum(means) / len(means)

    def finish(self, mean: float) -> float:
        return mean + self._log_factorial


class Gamma(Pointwise):
    domain, link = POSITIVE, LOG

    @staticmethod
    @compiled
    def term(margin: Any, label: Any, settings: Any) -> Any:
        return label * exp(-margin) + margin


class GammaDeviance(Gamma):
    @staticmethod
    @compiled
    def term(margin: Any, label: Any, settings: Any) -> Any:
        excess = log(label) - margin
        return 2.0 * (expm1(excess) - excess)


class Tweedie(Pointwise):
    domain, link = NOT_NEGATIVE, LOG
    takes_argument = True

    @staticmethod
    @compiled
    def term(margin: Any, label: Any, settings: Any) -> Any:
        power, mean = settings[0], exp(margin)
        if power == 1.0:  # the limit, less a constant that has no bound
            return mean - label * margin
        return exp((1.0 - power) * margin) * (mean * (1.0 / (2.0 - power)) + label * (1.0 / (power - 1.0)))

    def settings(self) -> tuple[Any, ...]:
        power = self.request.argument
        if power is None or not 1 <= power < 2:
            raise HornbeamError(f"{self.name} needs a power from 1 to below 2, as in tweedie-nloglik@1.5.")
        return (power,)
