"""Sums of floats that do not depend on the order of their terms, or on how the terms are shared out.

Every term is cut into 32-bit digits on one fixed grid of powers of two, and digits add as integers. Only the
three places from the largest term's downwards are kept, so a term is off by under 2⁻⁶⁴ of the largest.
"""

import math
from typing import Any

import numpy as np

from hornbeam.runtime import Array, Kernel, Record, aligned, compiled, simd
from hornbeam.runtime.elementary import from_bits, to_bits

LANES, BLOCK = 8, 1024
DIGIT_BITS = 32
PLACES = 64  # a digit in place p counts units of 2 ** (32 p − 1074)
TOP, UNBOUNDED = PLACES, PLACES + 1  # the highest place in use; a float, for terms beyond every place
TALLY_WIDTH = PLACES + 8


class Tallies(Record):
    terms: Array  # flat float64
    tallies: Array  # (sums, TALLY_WIDTH) int64


@compiled
def _rounder(place: int) -> Any:
    """The number whose last bit is the unit of `place`."""
    return from_bits(((place * DIGIT_BITS + 1) << 52) + (1 << 51))


@compiled
def _cut(terms: Any, rounder: float) -> tuple[Any, Any]:
    """The digits of `terms` in one place, and what is left of them."""
    rounded = terms + rounder
    return to_bits(rounded) - to_bits(rounder), terms - (rounded - rounder)


@compiled
def _add_block(terms: Any, tally: Any) -> None:
    largest = simd.splat(0, LANES)
    for index in range(0, len(terms), LANES):
        largest = max(largest, to_bits(abs(simd.load_inside(terms, index, LANES))))
    top = max(((simd.largest(largest) >> 52) + 52) // DIGIT_BITS, 2)
    if top >= PLACES:
        for term in terms:
            tally[UNBOUNDED] = to_bits(from_bits(tally[UNBOUNDED]) + term)
        return
    high = middle = low = simd.splat(0, LANES)
    for index in range(0, len(terms), LANES):
        first, rest = _cut(simd.load_inside(terms, index, LANES), _rounder(top))
        second, rest = _cut(rest, _rounder(top - 1))
        high, middle, low = high + first, middle + second, low + _cut(rest, _rounder(top - 2))[0]
    tally[top] += simd.total(high)
    tally[top - 1] += simd.total(middle)
    tally[top - 2] += simd.total(low)
    tally[TOP] = max(tally[TOP], top)


@compiled
def add_terms(job: Tallies, first: int, end: int, tally: int) -> None:
    """Add `terms[first:end]` to one of the tallies."""
    for start in range(first, end, BLOCK):
        _add_block(job.terms[start : min(start + BLOCK, end)], job.tallies[tally])


def empty_tallies(count: int) -> Array:
    return aligned((count, TALLY_WIDTH), np.int64, zeroed=True)


def value_of(tallies: Array) -> float:
    """The sum of everything that was added to any of these tallies."""
    top = max(2, *tallies[:, TOP].tolist())
    digits = sum(
        low + (middle << DIGIT_BITS) + (high << 2 * DIGIT_BITS)
        for low, middle, high in tallies[:, top - 2 : top + 1].tolist()
    )
    unbounded: float = sum(tallies[:, UNBOUNDED].view(np.float64).tolist())
    return math.ldexp(digits, (top - 2) * DIGIT_BITS - 1074) + unbounded


def total(values: Array) -> float:
    job = Tallies(np.ascontiguousarray(values, np.float64).reshape(-1), empty_tallies(1))
    Kernel(add_terms, job)(0, values.size, 0)
    return value_of(job.tallies)


def mean(values: Array, weights: Array | None = None) -> float:
    """The weighted mean of finite values."""
    return total(values) / values.size if weights is None else total(values * weights) / total(weights)
