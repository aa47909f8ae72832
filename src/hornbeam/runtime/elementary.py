"""exp, log and their relatives, from IEEE additions, multiplications and divisions alone.

A C library's versions differ in their last bits between processors; these do not. They have no branches.
The float64 ones take scalars or vectors in kernels, and scalars or arrays outside, with the same bits.
Those named `...32` take float32 vectors. All are within a few ulps.
"""

from typing import Any

import numpy as np

from hornbeam.runtime import compiled, select, simd

LN2, LOG2_E = 0.6931471805599453, 1.4426950408889634
LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # multiples of the high part are exact
LN2_HIGH_32, LN2_LOW_32 = 0.693359375, -2.1219444005469057e-4
HALF_LOG_2PI = 0.9189385332046728
TINY = 2.0**-1022

# Adding one of these to a small number rounds it to an integer, which lands in the low bits of the sum.
ROUNDER, ROUNDER_32 = 1.5 * 2.0**52, 1.5 * 2.0**23
ROUNDER_BITS, SQRT_HALF_BITS = 0x4338000000000000, 0x3FE6A09E667F3BCD


def to_bits(value: Any) -> Any:
    return np.asarray(value, np.float64).view(np.int64)


def from_bits(bits: Any) -> Any:
    return np.asarray(bits, np.int64).view(np.float64)


def sqrt(value: Any) -> Any:
    return np.sqrt(value)


@compiled
def clamp(value: Any, lowest: float, highest: float) -> Any:
    """`value`, limited to a range. NaN stays NaN."""
    return select(value < lowest, lowest, select(value > highest, highest, value))


@compiled
def _exp_parts(value: Any) -> tuple[Any, Any]:
    """A power of two and a small excess, such that exp(value) = power · (1 + excess)."""
    value = clamp(value, -708.0, 709.0)
    rounded = value * LOG2_E + ROUNDER
    exponent = rounded - ROUNDER
    x = value - exponent * LN2_HIGH - exponent * LN2_LOW
    x2 = x * x
    x4 = x2 * x2
    low = (1 / 2 + x * (1 / 6)) + x2 * (1 / 24 + x * (1 / 120))
    middle = (1 / 720 + x * (1 / 5040)) + x2 * (1 / 40320 + x * (1 / 362880))
    high = (1 / 3628800 + x * (1 / 39916800)) + x2 * (1 / 479001600 + x * (1 / 6227020800))
    return from_bits((to_bits(rounded) + 1023) << 52), x + x2 * (low + x4 * (middle + x4 * high))


@compiled
def exp(value: Any) -> Any:
    """e to the `value`, which is first clamped to [-708, 709], so the result is never 0 or infinite."""
    power, excess = _exp_parts(value)
    return power * (1.0 + excess)


@compiled
def expm1(value: Any) -> Any:
    power, excess = _exp_parts(value)
    return power * excess + (power - 1.0)


@compiled
def log(value: Any) -> Any:
    """The natural logarithm of a finite value. One below the least normal number counts as that number."""
    bits = to_bits(select(value < TINY, TINY, value))
    exponent = (bits - SQRT_HALF_BITS) >> 52
    fraction = from_bits(bits - (exponent << 52))  # within a factor √2 of 1
    x = (fraction - 1.0) / (fraction + 1.0)  # log(fraction) = 2 artanh x
    x2 = x * x
    x4 = x2 * x2
    low = (2 / 3 + x2 * (2 / 5)) + x4 * (2 / 7 + x2 * (2 / 9))
    high = (2 / 11 + x2 * (2 / 13)) + x4 * (2 / 15 + x2 * (2 / 17) + x4 * (2 / 19))
    series = x * x2 * (low + x4 * x4 * high)
    return (from_bits(exponent + ROUNDER_BITS) - ROUNDER) * LN2 + (2.0 * x + series)


@compiled
def log1p(value: Any) -> Any:
    rounded = 1.0 + value
    return log(rounded) + (value - (rounded - 1.0)) / rounded


@compiled
def sigmoid(value: Any) -> Any:
    return 1.0 / (1.0 + exp(-value))


@compiled
def softplus(value: Any) -> Any:
    """log(1 + exp(value))."""
    return select(value < 0.0, 0.0, value) + log1p(exp(-abs(value)))


def log_gamma(value: Any) -> Any:
    """log Γ(value) to within 1e-11, for values from 1 to 1e30: Stirling's series at `value + 8`."""
    x, product = value, 1.0
    for _ in range(8):
        x, product = x + 1.0, product * x
    small = 1.0 / (x * x)
    series = (1 / 12 - small * (1 / 360 - small * (1 / 1260 - small / 1680))) / x
    return (x - 0.5) * log(x) - x + HALF_LOG_2PI + series - log(product)


@compiled
def _exp_parts32(value: Any) -> tuple[Any, Any]:
    value = min(max(value, -70.0), 70.0)  # far enough from the subnormal numbers, which are slow
    rounded = value * LOG2_E + ROUNDER_32
    exponent = rounded - ROUNDER_32
    x = value - exponent * LN2_HIGH_32 - exponent * LN2_LOW_32
    x2 = x * x
    series = (1 / 2 + x * (1 / 6)) + x2 * ((1 / 24 + x * (1 / 120)) + x2 * (1 / 720 + x * (1 / 5040)))
    power = simd.reinterpret((simd.reinterpret(rounded, np.int32) + 127) << 23, np.float32)
    return power, x + x2 * series


@compiled
def exp32(value: Any) -> Any:
    """e to the `value`, which is first clamped to [-70, 70]."""
    power, excess = _exp_parts32(value)
    return power * (1.0 + excess)


@compiled
def tanh32(value: Any) -> Any:
    power, excess = _exp_parts32(2.0 * value)
    grown = power * excess + (power - 1.0)
    return grown / (grown + 2.0)


@compiled
def log1p32(value: Any) -> Any:
    """log(1 + value), for values from 0 to 1."""
    x = value / (2.0 + value)
    x2 = max(x, 1e-9) * max(x, 1e-9)
    series = 2 / 3 + x2 * (2 / 5 + x2 * (2 / 7 + x2 * (2 / 9 + x2 * (2 / 11 + x2 * (2 / 13)))))
    return x * (2.0 + x2 * series)
