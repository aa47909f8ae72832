"""The best threshold in a histogram, and the side for missing values."""

import math
from typing import Any, Self

from hornbeam.binning.histogram_layout import BLOCK_LANES, HistogramLayout
from hornbeam.data.thresholds import ABOVE_ALL
from hornbeam.runtime import Array, Kernel, Record, compiled, machine, select, simd
from hornbeam.tree.nodes import NodeSums, position_in_batch
from hornbeam.tree.splits.histogram_pool import HistogramPool, origin_of
from hornbeam.tree.splits.scoring import (
    Candidates,
    CandidateVector,
    SplitParams,
    beats,
    best_in_lanes,
    is_allowed,
)


class SplitScanArgs(Record):
    """What every scan of a histogram reads, on the host or on a device."""

    params: SplitParams
    nodes: NodeSums
    candidates: Candidates
    pool: HistogramPool
    features: Array  # as in `Cuts`
    edges: Array
    groups: Array  # as in `HistogramLayout`
    first_cells: Array
    cell_strides: Array


class ThresholdScanArgs(Record):
    """What the host's scans of thresholds read besides: their lanes run over features."""

    scan: SplitScanArgs
    layout: HistogramLayout
    lane_signs: Array

    @classmethod
    def of(cls, scan: SplitScanArgs, layout: HistogramLayout) -> Self:
        return cls(scan, layout, scan.params.signs[layout.lane_features])


@compiled
def _sums_are_equal(sums: Array, cell: int, other_cell: int) -> bool:
    differences = 0
    for channel in range(len(sums)):
        differences += sums[channel, cell] != sums[channel, other_cell]
    return differences == 0


@compiled
def record_threshold(
    scan: SplitScanArgs, node: int, group: int, sums: Array, first: int, code: int, missing_left: int
) -> None:
    """Complete the best candidate, whose feature's code 0 is the cell `first`."""
    position = position_in_batch(scan.nodes, node)
    best, left = scan.candidates.best[position, group], scan.candidates.left_totals[position, group]
    feature = scan.features[best.feature]
    stride, last_code = scan.cell_strides[best.feature], feature.bins + feature.has_missing - 1
    threshold = scan.edges[feature.first_edge + code + 1 - feature.has_missing]
    # If the node's present rows all lie on one side, every other present value joins them.
    if feature.learns_missing:
        if missing_left and _sums_are_equal(sums, first, first + code * stride):
            code = 0
            threshold = -math.inf
        elif not missing_left and _sums_are_equal(sums, first + code * stride, first + last_code * stride):
            code = last_code
            threshold = ABOVE_ALL
    best.code, best.listed, best.threshold = code, 0, threshold
    best.missing_left = select(feature.learns_missing, missing_left, best.threshold > 0)
    for channel in range(len(left)):
        missing = select(feature.has_missing > missing_left, sums[channel, first], 0.0)
        left[channel] = sums[channel, first + code * stride] - missing


@compiled
def _has_missing_mass(sums: Array, first: int, lanes: Any) -> bool:
    found = 0
    for channel in range(len(sums)):
        found |= simd.bits(lanes & (simd.load(sums[channel], first, BLOCK_LANES) != 0))
    return found != 0


@compiled
def _scan_block(
    args: ThresholdScanArgs, node: int, group: int, block: int, sums: Array, cells: range, missing_left: int
) -> None:
    """Scan eight features: upwards with missing values on the right, or downwards with them on the left."""
    scan, layout, position = args.scan, args.layout, position_in_batch(args.scan.nodes, node)
    best, first = scan.candidates.best[position, group], cells.start
    has_missing = simd.load(layout.lane_has_missing, block * BLOCK_LANES, BLOCK_LANES) == 1
    start = CandidateVector(
        sums, select(missing_left, cells.stop - BLOCK_LANES, first), first, has_missing & (missing_left == 0)
    )
    stride, count = select(missing_left, -BLOCK_LANES, BLOCK_LANES), (cells.stop - first) // BLOCK_LANES
    signs = simd.load(args.lane_signs, block * BLOCK_LANES, BLOCK_LANES)
    scores, found = best_in_lanes(scan.params, scan.nodes, node, start, stride, count, signs, best.score)
    contenders = simd.bits(scores >= best.score)
    while contenders:
        lane = machine.lowest_bit(contenders)
        contenders &= contenders - 1
        feature = layout.lane_features[block * BLOCK_LANES + lane]
        if feature < 0 or scan.features[feature].categorical:
            continue
        if beats(best, scores[lane], feature) and is_allowed(scan.candidates, position, feature):
            best.score, best.feature = scores[lane], feature
            record_threshold(
                scan, node, group, sums, first + lane, (found[lane] - first) // BLOCK_LANES, missing_left
            )


@compiled
def _scan_thresholds(args: ThresholdScanArgs, node: int, group_number: int, slot: int, thread: int) -> None:
    layout, sums = args.layout, args.scan.pool.sums[slot]
    group = layout.groups[group_number]
    origin = origin_of(args.scan.pool, slot, group)
    for number in range(group.first_block, group.end_block):
        block = layout.blocks[number]
        if not block.ordered:
            continue
        cells = range(origin + block.first, origin + block.end)
        has_missing = simd.load(layout.lane_has_missing, number * BLOCK_LANES, BLOCK_LANES) == 1
        tries_both_sides = block.has_missing and _has_missing_mass(sums, cells.start, has_missing)
        for missing_left in range(2 if tries_both_sides else 1):
            _scan_block(args, node, group_number, number, sums, cells, missing_left)


def threshold_scan_kernel(scan: SplitScanArgs, layout: HistogramLayout) -> Kernel:
    """A kernel of `(node, group, slot, thread)` that tries every threshold of a group's numeric features."""
    return Kernel(_scan_thresholds, ThresholdScanArgs.of(scan, layout))
