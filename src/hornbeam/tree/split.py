"""The best threshold in a histogram, and the side for missing values."""

import math
from typing import Any

from hornbeam.data.cuts import Cuts
from hornbeam.data.layout import LANES, Layout
from hornbeam.data.thresholds import ABOVE_ALL
from hornbeam.runtime import Array, Kernel, Record, compiled, machine, select, simd
from hornbeam.tree.candidates import Candidates, Rules, beats, best_in_lanes, is_allowed, place_of
from hornbeam.tree.histogram import Pool, origin_of
from hornbeam.tree.nodes import Nodes


class Scan(Record):
    rules: Rules
    nodes: Nodes
    candidates: Candidates
    layout: Layout
    pool: Pool
    features: Array
    edges: Array
    lane_signs: Array


@compiled
def _sums_are_equal(sums: Array, cell: int, other_cell: int) -> bool:
    differences = 0
    for channel in range(len(sums)):
        differences += sums[channel, cell] != sums[channel, other_cell]
    return differences == 0


@compiled
def record_threshold(
    scan: Scan, node: int, group: int, sums: Array, first: int, code: int, missing_left: int
) -> None:
    """Complete the best candidate, whose feature's code 0 is the cell `first`."""
    place = place_of(scan.nodes, node)
    best, left = scan.candidates.best[place, group], scan.candidates.left_totals[place, group]
    feature = scan.features[best.feature]
    step, last_code = scan.layout.cell_steps[best.feature], feature.bins + feature.has_missing - 1
    threshold = scan.edges[feature.first_edge + code + 1 - feature.has_missing]
    # If the node's present rows all lie on one side, every other present value joins them.
    if feature.learns_missing:
        if missing_left and _sums_are_equal(sums, first, first + code * step):
            code = 0
            threshold = -math.inf
        elif not missing_left and _sums_are_equal(sums, first + code * step, first + last_code * step):
            code = last_code
            threshold = ABOVE_ALL
    best.code, best.listed, best.threshold = code, 0, threshold
    best.missing_left = select(feature.learns_missing, missing_left, best.threshold > 0)
    for channel in range(len(left)):
        missing = select(feature.has_missing > missing_left, sums[channel, first], 0.0)
        left[channel] = sums[channel, first + code * step] - missing


@compiled
def _has_missing_mass(sums: Array, first: int, lanes: Any) -> bool:
    found = 0
    for channel in range(len(sums)):
        found |= simd.bits(lanes & (simd.load(sums[channel], first, LANES) != 0))
    return found != 0


@compiled
def _scan_thresholds(scan: Scan, node: int, group_number: int, slot: int, thread: int) -> None:
    layout, place, sums = scan.layout, place_of(scan.nodes, node), scan.pool.sums[slot]
    group, best = layout.groups[group_number], scan.candidates.best[place, group_number]
    origin = origin_of(scan.pool, slot, group)
    for number in range(group.first_block, group.end_block):
        block = layout.blocks[number]
        first, last = origin + block.first, origin + block.end - LANES
        has_missing = simd.load(layout.lane_has_missing, number * LANES, LANES) == 1
        signs = simd.load(scan.lane_signs, number * LANES, LANES)
        # Upwards with missing values on the right, then downwards with them on the left.
        for missing_left in range(
            block.ordered * (1 + (block.has_missing and _has_missing_mass(sums, first, has_missing)))
        ):
            start = (sums, select(missing_left, last, first), first, has_missing & (missing_left == 0))
            walk = select(missing_left, -LANES, LANES), (last - first) // LANES + 1
            scores, cells = best_in_lanes(scan.rules, scan.nodes, node, start, walk, signs, best.score)
            contenders = simd.bits(scores >= best.score)
            while contenders:
                lane = machine.lowest_bit(contenders)
                contenders &= contenders - 1
                feature = layout.lane_features[number * LANES + lane]
                if (
                    feature < 0
                    or scan.features[feature].categorical
                    or not beats(best, scores[lane], feature)
                ):
                    continue
                if is_allowed(scan.candidates, place, feature):
                    best.score, best.feature = scores[lane], feature
                    record_threshold(
                        scan,
                        node,
                        group_number,
                        sums,
                        first + lane,
                        (cells[lane] - first) // LANES,
                        missing_left,
                    )


def make_scan(
    cuts: Cuts, layout: Layout, rules: Rules, nodes: Nodes, candidates: Candidates, pool: Pool
) -> Scan:
    lane_signs = rules.signs[layout.lane_features]
    return Scan(rules, nodes, candidates, layout, pool, cuts.features, cuts.edges, lane_signs)


def threshold_step(scan: Scan) -> Kernel:
    return Kernel(_scan_thresholds, scan)
