"""One threshold of each feature, drawn at random from those that divide the node's rows.

Each tree is weaker, but no two cut in the same places, so their sum is smoother.
"""

import numpy as np

from hornbeam.binning.histogram_layout import BLOCK_LANES, HistogramLayout
from hornbeam.runtime import Array, Kernel, compiled, select, simd
from hornbeam.runtime.draws import uniform
from hornbeam.tree.nodes import position_in_batch
from hornbeam.tree.splits.histogram_pool import origin_of
from hornbeam.tree.splits.numeric import SplitScanArgs, ThresholdScanArgs, record_threshold
from hornbeam.tree.splits.scoring import CandidateVector, beats, best_in_lanes, is_allowed, width_of


@compiled
def _hessian_up_to(scan: SplitScanArgs, sums: Array, cell: int) -> float:
    hess = 0.0
    for pair in range(width_of(scan.params) * scan.params.tiers):
        hess += sums[2 * pair + 1, cell]
    return hess


@compiled
def _codes_below(
    scan: SplitScanArgs, sums: Array, first: int, column: int, hess: float, or_equal: bool
) -> int:
    """How many of a feature's codes leave less than `hess` on their left."""
    low, high = 0, scan.features[column].bins + scan.features[column].has_missing - 1
    while low < high:
        middle = (low + high) >> 1
        left = _hessian_up_to(scan, sums, first + middle * scan.cell_strides[column])
        below = (left < hess) | (or_equal & (left == hess))
        low, high = select(below, middle + 1, low), select(below, high, middle)
    return low


@compiled
def try_random_threshold(
    scan: SplitScanArgs, node: int, group: int, column: int, sums: Array, first: int
) -> None:
    """Try one threshold of a feature whose code 0 is the cell `first`, and missing against present."""
    feature, position, stride = (
        scan.features[column],
        position_in_batch(scan.nodes, node),
        scan.cell_strides[column],
    )
    if feature.categorical or not is_allowed(scan.candidates, position, column):
        return
    best, signs = scan.candidates.best[position, group], simd.splat(scan.params.signs[column], BLOCK_LANES)
    missing = _hessian_up_to(scan, sums, first) if feature.has_missing else 0.0
    total = _hessian_up_to(scan, sums, first + (feature.bins + feature.has_missing - 1) * stride)
    lowest = _codes_below(scan, sums, first, column, missing, True)
    highest = max(_codes_below(scan, sums, first, column, total, False), lowest)
    drawn = lowest + np.int64(uniform(scan.nodes.keys[node], column) * (highest - lowest))
    for attempt in range(3 if missing else 1):
        code, missing_left = select(attempt == 2, highest, drawn), attempt & 1
        missing_goes_right = simd.splat(feature.has_missing - missing_left, BLOCK_LANES) > 0
        start = CandidateVector(sums, first + code * stride, first, missing_goes_right)
        score = best_in_lanes(scan.params, scan.nodes, node, start, 0, 1, signs, best.score)[0][0]
        if beats(best, score, column):
            best.score, best.feature = score, column
            record_threshold(scan, node, group, sums, first, code, missing_left)


@compiled
def _try_random_thresholds(args: ThresholdScanArgs, node: int, number: int, slot: int, thread: int) -> None:
    scan, group = args.scan, args.layout.groups[number]
    for column in args.layout.lane_features[group.first_block * BLOCK_LANES : group.end_block * BLOCK_LANES]:
        if column >= 0:
            first = origin_of(scan.pool, slot, group) + scan.first_cells[column]
            try_random_threshold(scan, node, number, column, scan.pool.sums[slot], first)


def random_scan_kernel(scan: SplitScanArgs, layout: HistogramLayout) -> Kernel:
    """Like `threshold_scan_kernel`, for `random_thresholds`."""
    return Kernel(_try_random_thresholds, ThresholdScanArgs.of(scan, layout))
