"""The distributions that the accelerated failure time model may give to its noise z.

Each is three compiled functions: `density` gives −log f and its first two derivatives, `cumulative` gives
the cumulative hazard −log(1 − F), and `hazard` gives that function's first two derivatives. Likelihoods
written in these terms keep their precision far into both tails, where differences of F would not.
"""

from typing import Any

from hornbeam.runtime import Record, compiled, select
from hornbeam.runtime.elementary import HALF_LOG_2PI, exp, log, log1p, sigmoid, softplus


class Noise(Record):
    """A distribution, as the three compiled functions that the top of this file describes."""

    density: Any
    cumulative: Any
    hazard: Any


@compiled
def _mills_ratio(z: Any) -> Any:
    """(1 − F) / f of the normal distribution for z ≥ 0, to 2e-10, by Chebyshev interpolation in t."""
    reciprocal = 1.0 / (z + 4.0)
    t = (z - 4.0) * reciprocal
    s = t * t
    even = 3.3303208846392963e-4 + s * (-2.5729951614396536e-6 + s * -5.886532952510086e-7)
    even = 0.1513917046462469 + s * (-8.721922045979167e-3 + s * even)
    even = 1.8932190632733892 + s * (0.9704095583338416 + s * even)
    odd = -5.741223857599818e-4 + s * (8.010105042087289e-5 + s * -8.307635442049235e-6)
    odd = -0.01890016527447269 + s * (4.086110786454965e-3 + s * odd)
    odd = -1.5237709106398436 + s * (-0.46754098068516914 + s * odd)
    return (even + t * odd) * reciprocal


@compiled
def _normal_density(z: Any) -> tuple[Any, Any, Any]:
    return 0.5 * z * z + HALF_LOG_2PI, z, 1.0


@compiled
def _normal_tail(z: Any) -> tuple[Any, Any]:
    """The density, and the Mills ratio of the nearer tail."""
    return exp(max(-0.5 * z * z, -600.0) - HALF_LOG_2PI), _mills_ratio(abs(z))


@compiled
def _normal_cumulative(z: Any) -> Any:
    density, ratio = _normal_tail(z)
    return select(z < 0.0, -log1p(-density * ratio), _normal_density(z)[0] - log(ratio))


@compiled
def _normal_hazard(z: Any) -> tuple[Any, Any]:
    density, ratio = _normal_tail(z)
    hazard = select(z < 0.0, density, 1.0) / select(z < 0.0, 1.0 - density * ratio, ratio)
    return hazard, hazard * (hazard - z)


@compiled
def _logistic_hazard(z: Any) -> tuple[Any, Any]:
    hazard = sigmoid(z)
    return hazard, hazard * (1.0 - hazard)


@compiled
def _logistic_density(z: Any) -> tuple[Any, Any, Any]:
    hazard, slope = _logistic_hazard(z)
    return 2.0 * softplus(z) - z, 2.0 * hazard - 1.0, 2.0 * slope


@compiled
def _extreme_hazard(z: Any) -> tuple[Any, Any]:
    hazard = exp(z)
    return hazard, hazard


@compiled
def _extreme_density(z: Any) -> tuple[Any, Any, Any]:
    hazard = exp(min(z, 100.0))
    return hazard - z, hazard - 1.0, hazard


NOISES = {
    "normal": Noise(_normal_density, _normal_cumulative, _normal_hazard),
    "logistic": Noise(_logistic_density, softplus, _logistic_hazard),
    "extreme": Noise(_extreme_density, exp, _extreme_hazard),
}
