"""One threshold of each feature, drawn at random from those that divide the node's rows.

Each tree is weaker, but no two cut in the same places, so their sum is smoother.
"""

import numpy as np

from hornbeam.data.layout import LANES
from hornbeam.runtime import Array, Kernel, compiled, select, simd
from hornbeam.runtime.draws import uniform
from hornbeam.tree.candidates import beats, best_in_lanes, is_allowed, place_of
from hornbeam.tree.histogram import origin_of
from hornbeam.tree.split import Scan, record_threshold


@compiled
def _hessian_up_to(scan: Scan, sums: Array, cell: int) -> float:
    hess = 0.0
    for pair in range(scan.rules.width * scan.rules.tiers):
        hess += sums[2 * pair + 1, cell]
    return hess


@compiled
def _codes_below(scan: Scan, sums: Array, first: int, column: int, hess: float, or_equal: bool) -> int:
    """How many of a feature's codes leave less than `hess` on their left."""
    low, high = 0, scan.features[column].bins + scan.features[column].has_missing - 1
    while low < high:
        middle = (low + high) >> 1
        left = _hessian_up_to(scan, sums, first + middle * scan.layout.cell_steps[column])
        below = (left < hess) | (or_equal & (left == hess))
        low, high = select(below, middle + 1, low), select(below, high, middle)
    return low


@compiled
def try_drawn_threshold(scan: Scan, node: int, group: int, column: int, sums: Array, first: int) -> None:
    """`first` is the cell of the feature's code 0. Parting missing values from the rest is always tried."""
    feature, place, step = scan.features[column], place_of(scan.nodes, node), scan.layout.cell_steps[column]
    if feature.categorical or not is_allowed(scan.candidates, place, column):
        return
    best, signs = scan.candidates.best[place, group], simd.splat(scan.rules.signs[column], LANES)
    missing = _hessian_up_to(scan, sums, first) if feature.has_missing else 0.0
    total = _hessian_up_to(scan, sums, first + (feature.bins + feature.has_missing - 1) * step)
    lowest = _codes_below(scan, sums, first, column, missing, True)
    highest = max(_codes_below(scan, sums, first, column, total, False), lowest)
    drawn = lowest + np.int64(uniform(scan.nodes.keys[node], column) * (highest - lowest))
    for attempt in range(3 if missing else 1):
        code, missing_left = select(attempt == 2, highest, drawn), attempt & 1
        start = sums, first + code * step, first, simd.splat(feature.has_missing - missing_left, LANES) > 0
        score = best_in_lanes(scan.rules, scan.nodes, node, start, (0, 1), signs, best.score)[0][0]
        if beats(best, score, column):
            best.score, best.feature = score, column
            record_threshold(scan, node, group, sums, first, code, missing_left)


@compiled
def _try_drawn_thresholds(scan: Scan, node: int, number: int, slot: int, thread: int) -> None:
    layout, group = scan.layout, scan.layout.groups[number]
    for column in layout.lane_features[group.first_block * LANES : group.end_block * LANES]:
        if column >= 0:
            first = origin_of(scan.pool, slot, group) + layout.first_cells[column]
            try_drawn_threshold(scan, node, number, column, scan.pool.sums[slot], first)


def drawn_threshold_step(scan: Scan) -> Kernel:
    return Kernel(_try_drawn_thresholds, scan)
