"""Putting rows in order of score, as integer keys: the highest score has the least key.

A key's lowest bits hold a code, such as the row's position, so one sort of plain integers is stable and
carries what the caller needs. Scores that agree in all other bits are tied.
"""

from typing import Any

from hornbeam.runtime import Array, compiled, select, simd
from hornbeam.runtime.elementary import to_bits

KEY_LANES = 16
INFINITY_BITS = 0x7FF << 52  # no key is greater, not even NaN's
RUN = 128  # up to this many keys, counting the lesser ones for each beats any sort with branches


@compiled
def code_mask(codes: int) -> int:
    """The fewest low bits that tell this many codes apart."""
    mask = 0
    while mask < codes - 1:
        mask = 2 * mask + 1
    return mask


@compiled
def key_of(score: float, code: int, mask: int) -> Any:
    """The key of a score, with `code` in the bits of `mask`."""
    bits = to_bits(0.0 - score)
    sign = bits >> 63
    magnitude = min(bits & (2**63 - 1), INFINITY_BITS) & ~mask
    return ((magnitude ^ sign) - sign) | code


@compiled
def end_of_tie(keys: Array, first: int, mask: int) -> int:
    """Where the run of sorted keys that tie with `keys[first]` ends."""
    end = first + 1
    while end < len(keys) and (keys[end] ^ keys[first]) & ~mask == 0:
        end += 1
    return end


@compiled
def _sort_by_counting(keys: Array, ordered: Array) -> None:
    for first in range(0, len(keys), KEY_LANES):
        own = simd.load_inside(keys, first, KEY_LANES)
        lesser = simd.splat(0, KEY_LANES)
        for key in keys:
            lesser += select(own > key, 1, 0)
        for lane in range(min(KEY_LANES, len(keys) - first)):
            ordered[lesser[lane]] = keys[first + lane]


@compiled
def _merge(keys: Array, middle: int, merged: Array) -> None:
    """Merge the sorted keys before `middle` with those from there on."""
    left, right = 0, middle
    for position in range(len(keys)):
        first = keys[left] if left < middle else 2**63 - 1
        second = keys[right] if right < len(keys) else 2**63 - 1
        merged[position] = min(first, second)
        left, right = left + (first < second), right + (first >= second)


@compiled
def ranked(margins: Array, rows: Array, scratch: Array) -> tuple[Any, int]:
    """The ascending keys of `rows`, coded by position, and their mask. `scratch` has two rows."""
    size = len(rows)
    mask = code_mask(size)
    spare, keys = scratch[0][0:size], scratch[1][0:size]
    for position in range(size):
        spare[position] = key_of(margins[rows[position]], position, mask)
    for first in range(0, size, RUN):
        _sort_by_counting(spare[first : first + RUN], keys[first : first + RUN])
    width = RUN
    while width < size:
        for first in range(0, size, 2 * width):
            end = first + 2 * width
            _merge(keys[first:end], min(width, size - first), spare[first:end])
        keys, spare = spare, keys
        width *= 2
    return keys, mask
