"""Thresholds. A value goes left if it is below the threshold, compared in float64.

XGBoost rounds values to float32 first. An *ordinary* threshold gives the same answer without rounding,
because it lies exactly where values start to round to its float32 form. Other thresholds separate values
that float32 cannot tell apart.
"""

import numpy as np

from hornbeam.runtime import Array

FLOAT32_OVERFLOW = 2.0**128


def from_float32(cuts: Array) -> Array:
    """The least float64 that rounds to each float32 cut."""
    with np.errstate(over="ignore"):
        below = np.nextafter(cuts, np.float32(-np.inf)).astype(np.float64).clip(min=-FLOAT32_OVERFLOW)
        middle = (below + cuts.astype(np.float64).clip(max=FLOAT32_OVERFLOW)) / 2
        return np.where(middle.astype(np.float32) >= cuts, middle, np.nextafter(middle, np.inf))


def to_float32(thresholds: Array) -> Array:
    """The float32 cuts that split float32 values as `thresholds` do."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
        return np.where(nearest < thresholds, np.nextafter(nearest, np.float32(np.inf)), nearest) + np.float32(0)


def is_ordinary(thresholds: Array) -> Array:
    ordinary: Array = from_float32(to_float32(thresholds)) == thresholds
    return ordinary
