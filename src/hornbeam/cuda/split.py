"""The best split of each node on a device: first within each feature, and then among them.

Here a *group* of `tree/` is one feature, and lanes run over its codes. Scores, ties and the scan of a
categorical feature's levels are the CPU's own code.
"""

import math

import numpy as np

from hornbeam.binning.cuts import Cuts
from hornbeam.binning.histogram_layout import BLOCK_LANES, GROUP
from hornbeam.cuda.bins import code_counts
from hornbeam.cuda.histogram import WARP
from hornbeam.cuda.launch import ThreadIndex, across_block, across_grid
from hornbeam.cuda.memory import Program
from hornbeam.runtime import Array, Record, compiled, select, simd
from hornbeam.runtime.elementary import from_bits, to_bits
from hornbeam.tree.splits.categorical import LevelScanArgs, scan_levels
from hornbeam.tree.splits.numeric import SplitScanArgs, record_threshold
from hornbeam.tree.splits.random import try_random_threshold
from hornbeam.tree.splits.scoring import Candidates, CandidateVector, beats, best_in_lanes, is_allowed

SEARCHED = np.dtype([("position", np.int64), ("slot", np.int64)])  # in the batch, and in the pool
LAST = 2**62


def feature_cells(cuts: Cuts) -> tuple[Array, int]:
    """Each feature's cells in the pool, as a GROUP of its own, and the number of cells in a histogram."""
    counts = code_counts(cuts)
    groups = np.zeros(len(counts), GROUP)
    groups["cells"] = -(-counts // BLOCK_LANES) * BLOCK_LANES
    ends = np.cumsum(groups["cells"] + BLOCK_LANES)
    groups["first_cell"] = ends - groups["cells"]
    # A drawn threshold loads a whole vector, even from the last code.
    return groups, int(ends[-1]) + BLOCK_LANES


class DeviceScanArgs(Record):
    """What the scans read. They know a node by its position in the batch."""

    scan: SplitScanArgs
    searched: Array  # SEARCHED, for each node
    winners: Candidates  # of one group. At first they hold the scores to beat


@compiled
def _keep_best(at: ThreadIndex, score: float, order: int) -> None:
    at.shared[at.thread], at.shared[WARP + at.thread] = to_bits(score), order


@compiled
def _is_better(score: float, order: int, other_score: float, other_order: int) -> bool:
    return score > other_score or (score == other_score and order < other_order)


@compiled
def _best_of_block(at: ThreadIndex) -> tuple[float, int]:
    best, best_order = -math.inf, LAST
    for thread in range(at.threads):
        if _is_better(from_bits(at.shared[thread]), at.shared[WARP + thread], best, best_order):
            best, best_order = from_bits(at.shared[thread]), at.shared[WARP + thread]
    return best, best_order


@compiled
def _task(args: DeviceScanArgs, at: ThreadIndex) -> tuple[int, Array, int]:
    """A block's node, that node's histogram, and its feature."""
    index, column = divmod(at.block, len(args.scan.features))
    return args.searched[index].position, args.scan.pool.sums[args.searched[index].slot], column


@compiled
def _score_thresholds(args: DeviceScanArgs, at: ThreadIndex) -> None:
    """Score a feature's thresholds. Among equals, the one that the CPU would meet first wins."""
    scan, (position, sums, column) = args.scan, _task(args, at)
    feature, group = scan.features[column], scan.groups[column]
    to_beat, signs = args.winners.best[position, 0].score, simd.splat(scan.params.signs[column], BLOCK_LANES)
    best, best_order = -math.inf, LAST
    if feature.categorical or not is_allowed(scan.candidates, position, column):
        _keep_best(at, best, best_order)
        return
    for missing_left in range(1 + feature.learns_missing):
        missing_goes_right = simd.splat(feature.has_missing - missing_left, BLOCK_LANES) > 0
        for vector in across_block(at, 0, group.cells // BLOCK_LANES):
            cell = group.first_cell + vector * BLOCK_LANES
            start = CandidateVector(sums, cell, group.first_cell - BLOCK_LANES, missing_goes_right)
            scores, _ = best_in_lanes(scan.params, scan.nodes, position, start, 0, 1, signs, to_beat)
            codes, score = simd.lane_numbers(BLOCK_LANES) + vector * BLOCK_LANES, simd.largest(scores)
            orders = select(missing_left, 2 * group.cells - 1 - codes, codes)
            order = simd.smallest(select(scores == score, orders, LAST))
            if _is_better(score, order, best, best_order):
                best, best_order = score, order
    _keep_best(at, best, best_order)


@compiled
def _choose_threshold(args: DeviceScanArgs, at: ThreadIndex) -> None:
    if at.thread:
        return
    scan, (position, sums, column), (score, order) = args.scan, _task(args, at), _best_of_block(at)
    best, group = scan.candidates.best[position, column], scan.groups[column]
    best.score, best.feature = args.winners.best[position, 0].score, -1
    if beats(best, score, column):
        best.score, best.feature, missing_left = score, column, order // group.cells
        code = select(missing_left, 2 * group.cells - 1 - order, order)
        record_threshold(scan, position, column, sums, group.first_cell, code, missing_left)


SCAN_THRESHOLDS = Program((_score_thresholds, _choose_threshold), WARP, 2 * WARP)


@compiled
def _draw_thresholds(args: DeviceScanArgs, at: ThreadIndex, count: int) -> None:
    scan = args.scan
    for task in across_grid(at, count * len(scan.features)):
        index, column = divmod(task, len(scan.features))
        position, sums = args.searched[index].position, scan.pool.sums[args.searched[index].slot]
        best = scan.candidates.best[position, column]
        best.score, best.feature = args.winners.best[position, 0].score, -1
        try_random_threshold(scan, position, column, column, sums, scan.groups[column].first_cell)


DRAW_THRESHOLDS = Program((_draw_thresholds,), WARP)


class DeviceLevelScanArgs(Record):
    """The CPU's scan of levels, and what it is to search."""

    levels: LevelScanArgs  # with scratch for each block
    searched: Array


@compiled
def _scan_levels(args: DeviceLevelScanArgs, at: ThreadIndex, count: int) -> None:
    columns = args.levels.features
    for task in range(at.block, count * len(columns), at.blocks):
        index, number = divmod(task, len(columns))
        scan_levels(
            args.levels, args.searched[index].position, columns[number], args.searched[index].slot, at.block
        )


SCAN_LEVELS = Program((_scan_levels,), 1)  # no two scans branch alike, so each has a warp to itself


@compiled
def _compare_features(args: DeviceScanArgs, at: ThreadIndex) -> None:
    options, best, best_column = args.scan.candidates.best[args.searched[at.block].position], -math.inf, LAST
    for column in across_block(at, 0, len(options)):
        if options[column].feature >= 0 and _is_better(options[column].score, column, best, best_column):
            best, best_column = options[column].score, column
    _keep_best(at, best, best_column)


@compiled
def _keep_winner(args: DeviceScanArgs, at: ThreadIndex) -> None:
    """Copy the best feature's candidate to the node's winner."""
    position, found, winners = args.searched[at.block].position, args.scan.candidates, args.winners
    column = _best_of_block(at)[1]
    if column == LAST:
        return
    if at.thread == 0:
        winners.best[position, 0] = found.best[position, column]
    for channel in across_block(at, 0, len(found.left_totals[position, column])):
        winners.left_totals[position, 0, channel] = found.left_totals[position, column, channel]
    for index in across_block(at, 0, found.best[position, column].listed):
        winners.listed_codes[position, 0, index] = found.listed_codes[position, column, index]


CHOOSE_FEATURES = Program((_compare_features, _keep_winner), WARP, 2 * WARP)
