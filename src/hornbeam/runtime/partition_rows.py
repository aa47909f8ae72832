"""Parting a list of rows in two by a test, without a branch."""

from typing import Any

import numpy as np

from hornbeam.runtime import Array, compiled, machine, simd

AT_ONCE = 8
_LANE_GOES_RIGHT = ~np.arange(2**AT_ONCE)[:, None] >> np.arange(AT_ONCE) & 1
# For each pattern of sides, as bits, the order of lanes that puts the left rows first.
SHUFFLES = np.argsort(_LANE_GOES_RIGHT, kind="stable").astype(np.int32).ravel()


@compiled
def _note_side(lane: int, sides: Array, rows: Array, goes_left: Any, context: Any) -> None:
    sides[0] = 2 * sides[0] + goes_left(context, rows[lane])


@compiled
def partition_rows(rows: Array, goes_left: Any, context: Any, shuffles: Array, out: Array) -> int:
    """Put the rows for which `goes_left(context, row)` at the front of `out`, and the rest at its back.

    Returns how many go left. Rows are written at both ends, and overwritten later at the wrong one.
    """
    left, right, index, sides = 0, len(rows), 0, machine.on_stack(np.int64, 1)
    while right - left >= 2 * AT_ONCE:
        sides[0] = 0
        machine.unrolled(_note_side, AT_ONCE, AT_ONCE, (sides, rows[index:], goes_left, context))
        parted = simd.permute(
            simd.load(rows, index, AT_ONCE), simd.load(shuffles, AT_ONCE * sides[0], AT_ONCE)
        )
        simd.store(out, left, parted)
        simd.store(out, right - AT_ONCE, parted)
        count = machine.count_bits(sides[0])
        left, right, index = left + count, right - AT_ONCE + count, index + AT_ONCE
    for row in rows[index:]:
        is_left = goes_left(context, row)
        out[left] = out[right - 1] = row
        left, right = left + is_left, right - 1 + is_left
    return left
