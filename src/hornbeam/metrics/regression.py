"""Errors of predicted amounts."""

import math
from typing import Any

from hornbeam.errors import HornbeamError
from hornbeam.metrics.pointwise import Pointwise
from hornbeam.model.links import EPSILON, LOG
from hornbeam.objectives.labels import ABOVE_MINUS_ONE, NOT_NEGATIVE, NOT_ZERO, POSITIVE
from hornbeam.objectives.quantiles import alphas_of, asymmetry
from hornbeam.runtime import Array, compiled, sums
from hornbeam.runtime.elementary import exp, expm1, log, log1p, log_gamma, sqrt
from hornbeam.system.once import once


class RootMeanSquare(Pointwise):
    """The root mean square error."""

    @staticmethod
    @compiled
    def term(prediction: Any, label: Any, settings: Array) -> Any:
        return (prediction - label) * (prediction - label)

    def finish(self, mean: float) -> float:
        return math.sqrt(mean)


class RootMeanSquareLog(RootMeanSquare):
    """The root mean square error of log(1 + value)."""

    domain = ABOVE_MINUS_ONE

    @staticmethod
    @compiled
    def term(prediction: Any, label: Any, settings: Array) -> Any:
        error = log1p(max(prediction, EPSILON - 1.0)) - log1p(label)
        return error * error


class Absolute(Pointwise):
    """The mean absolute error."""

    @staticmethod
    @compiled
    def term(prediction: Any, label: Any, settings: Array) -> Any:
        return abs(prediction - label)


class RelativeAbsolute(Pointwise):
    """The mean absolute error as a fraction of the label."""

    domain = NOT_ZERO

    @staticmethod
    @compiled
    def term(prediction: Any, label: Any, settings: Array) -> Any:
        return abs((prediction - label) / label)


class PseudoHuber(Pointwise):
    """The mean pseudo-Huber loss."""

    @staticmethod
    @compiled
    def term(prediction: Any, label: Any, settings: Array) -> Any:
        square = (prediction - label) * (prediction - label)
        return square / (1.0 + sqrt(1.0 + square * settings[0]))

    def settings(self) -> tuple[Array | float, ...]:
        slope = self.params.huber_slope
        return (1 / slope / slope,)


class Pinball(Pointwise):
    """The mean quantile loss."""

    parameter = "quantile_alpha"

    @staticmethod
    @compiled
    def term(prediction: Any, label: Any, settings: Array) -> Any:
        return asymmetry(prediction - label, settings[0]) * abs(prediction - label)

    def settings(self) -> tuple[Array | float, ...]:
        alphas = alphas_of(self.params, self.parameter, self.name)
        if len(alphas) not in (1, self.outputs):
            raise HornbeamError(f"{self.parameter} has {len(alphas)} values for {self.outputs} outputs.")
        return (alphas,)


class Expectile(Pinball):
    """The mean expectile loss."""

    parameter = "expectile_alpha"

    @staticmethod
    @compiled
    def term(prediction: Any, label: Any, settings: Array) -> Any:
        return asymmetry(prediction - label, settings[0]) * (prediction - label) * (prediction - label)


class Poisson(Pointwise):
    """The mean negative log-likelihood of counts."""

    domain = NOT_NEGATIVE
    link = LOG

    @staticmethod
    @compiled
    def term(margin: Any, label: Any, settings: Array) -> Any:
        return exp(margin) - label * margin

    @once
    def _log_factorial(self) -> float:
        means = [sums.mean(log_gamma(each + 1), self.row_weights, self.communicator) for each in self.labels]
        return math.fsum(means) / len(means)

    def finish(self, mean: float) -> float:
        return mean + self._log_factorial


class Gamma(Pointwise):
    """The mean negative log-likelihood of a gamma distribution of shape 1."""

    domain = POSITIVE
    link = LOG

    @staticmethod
    @compiled
    def term(margin: Any, label: Any, settings: Array) -> Any:
        return label * exp(-margin) + margin


class GammaDeviance(Gamma):
    """The mean gamma deviance."""

    @staticmethod
    @compiled
    def term(margin: Any, label: Any, settings: Array) -> Any:
        excess = log(label) - margin
        return 2.0 * (expm1(excess) - excess)


class Tweedie(Pointwise):
    """The mean negative log-likelihood, less the part that depends only on the label."""

    domain = NOT_NEGATIVE
    link = LOG
    takes_argument = True

    @staticmethod
    @compiled
    def term(margin: Any, label: Any, settings: Array) -> Any:
        power = settings[0]
        mean = exp(margin)
        if power == 1.0:  # the limit, less a constant that has no bound
            return mean - label * margin
        return exp((1.0 - power) * margin) * (mean * (1.0 / (2.0 - power)) + label * (1.0 / (power - 1.0)))

    def settings(self) -> tuple[Array | float, ...]:
        power = self.argument
        if power is None or not 1 <= power < 2:
            raise HornbeamError(f"{self.name} needs a power from 1 to below 2, as in tweedie-nloglik@1.5.")
        return (power,)
