"""The best split of each node on a device: first within each feature, and then among them.

Here a *group* of `tree/` is one feature, and lanes run over its codes. Scores, ties and the scan of a
categorical feature's levels are the CPU's own code.
"""

import math
from dataclasses import fields
from typing import Any

import numpy as np

from hornbeam.cuda.bins import code_counts
from hornbeam.cuda.histogram import WARP
from hornbeam.cuda.launch import Place, across_block, across_grid
from hornbeam.cuda.memory import Program
from hornbeam.data.cuts import Cuts
from hornbeam.data.layout import GROUP, LANES, Layout
from hornbeam.runtime import Array, Record, compiled, select, simd
from hornbeam.runtime.elementary import from_bits, to_bits
from hornbeam.tree.candidates import Candidates, beats, best_in_lanes, is_allowed
from hornbeam.tree.categories import LevelScan, scan_levels
from hornbeam.tree.drawn_split import try_drawn_threshold
from hornbeam.tree.split import Scan, record_threshold

PLACE, SLOT = 0, 1
LAST = 2**62


def device_layout(cuts: Cuts) -> Layout:
    """As much of a layout as the plan and the scans read."""
    counts = code_counts(cuts)
    groups, numbers = np.zeros(len(counts), GROUP), np.arange(len(counts))
    groups["cells"] = -(-counts // LANES) * LANES
    ends = np.cumsum(groups["cells"] + LANES)
    groups["first_cell"] = ends - groups["cells"]
    known: dict[str, Any] = {
        "groups": groups,
        "group_of": np.where(counts > 1, numbers, -1),
        "first_cells": np.zeros_like(numbers),
        "cell_steps": np.ones_like(numbers),
        "cells": int(ends[-1]) + LANES,  # a drawn threshold loads a whole vector, even from the last code
        "cost_per_row": float(len(counts)),
    }
    unread: dict[str, Any] = {field.name: np.empty(0, np.int64) for field in fields(Layout)}
    return Layout(**unread | known)


class Scanning(Record):
    """A node is known by its place in the batch."""

    scan: Scan
    searched: Array  # (nodes, 2): the PLACE and SLOT of each
    winners: Candidates  # of one group. At first they hold the scores to beat


@compiled
def _keep_best(at: Place, score: float, rank: int) -> None:
    at.shared[at.thread], at.shared[WARP + at.thread] = to_bits(score), rank


@compiled
def _outranks(score: float, rank: int, other_score: float, other_rank: int) -> bool:
    return score > other_score or (score == other_score and rank < other_rank)


@compiled
def _best_of_block(at: Place) -> tuple[float, int]:
    best, best_rank = -math.inf, LAST
    for thread in range(at.threads):
        if _outranks(from_bits(at.shared[thread]), at.shared[WARP + thread], best, best_rank):
            best, best_rank = from_bits(at.shared[thread]), at.shared[WARP + thread]
    return best, best_rank


@compiled
def _task(job: Scanning, at: Place) -> tuple[int, Array, int]:
    """A block's node, that node's histogram, and its feature."""
    index, column = divmod(at.block, len(job.scan.features))
    return job.searched[index, PLACE], job.scan.pool.sums[job.searched[index, SLOT]], column


@compiled
def _score_thresholds(job: Scanning, at: Place) -> None:
    """Candidates rank as the CPU meets them: upwards with missing values on the right, then downwards."""
    scan, (place, sums, column), best, best_rank = job.scan, _task(job, at), -math.inf, LAST
    feature, group, to_beat = (
        scan.features[column],
        scan.layout.groups[column],
        job.winners.best[place, 0].score,
    )
    signs, ordered = simd.splat(scan.rules.signs[column], LANES), 1 - feature.categorical
    for missing_left in range(
        ordered * is_allowed(scan.candidates, place, column) * (1 + feature.learns_missing)
    ):
        removed = simd.splat(feature.has_missing - missing_left, LANES) > 0
        for row in across_block(at, 0, group.cells // LANES):
            start = sums, group.first_cell + row * LANES, group.first_cell - LANES, removed
            scores, _ = best_in_lanes(scan.rules, scan.nodes, place, start, (0, 1), signs, to_beat)
            codes, score = simd.lane_numbers(LANES) + row * LANES, simd.largest(scores)
            ranks = select(missing_left, 2 * group.cells - 1 - codes, codes)
            rank = simd.smallest(select(scores == score, ranks, LAST))
            if _outranks(score, rank, best, best_rank):
                best, best_rank = score, rank
    _keep_best(at, best, best_rank)


@compiled
def _choose_threshold(job: Scanning, at: Place) -> None:
    if at.thread:
        return
    scan, (place, sums, column), (score, rank) = job.scan, _task(job, at), _best_of_block(at)
    best, group = scan.candidates.best[place, column], scan.layout.groups[column]
    best.score, best.feature = job.winners.best[place, 0].score, -1
    if beats(best, score, column):
        best.score, best.feature, missing_left = score, column, rank // group.cells
        code = select(missing_left, 2 * group.cells - 1 - rank, rank)
        record_threshold(scan, place, column, sums, group.first_cell, code, missing_left)


SCAN_THRESHOLDS = Program((_score_thresholds, _choose_threshold), WARP, 2 * WARP)


@compiled
def _draw_thresholds(job: Scanning, at: Place, count: int) -> None:
    scan = job.scan
    for task in across_grid(at, count * len(scan.features)):
        index, column = divmod(task, len(scan.features))
        place, sums = job.searched[index, PLACE], scan.pool.sums[job.searched[index, SLOT]]
        best = scan.candidates.best[place, column]
        best.score, best.feature = job.winners.best[place, 0].score, -1
        try_drawn_threshold(scan, place, column, column, sums, scan.layout.groups[column].first_cell)


DRAW_THRESHOLDS = Program((_draw_thresholds,), WARP)


class LevelScanning(Record):
    levels: LevelScan  # with scratch for each block
    searched: Array


@compiled
def _scan_levels(job: LevelScanning, at: Place, count: int) -> None:
    columns = job.levels.features
    for task in range(at.block, count * len(columns), at.blocks):
        index, number = divmod(task, len(columns))
        scan_levels(
            job.levels, job.searched[index, PLACE], columns[number], job.searched[index, SLOT], at.block
        )


SCAN_LEVELS = Program((_scan_levels,), 1)  # no two scans branch alike, so each has a warp to itself


@compiled
def _compare_features(job: Scanning, at: Place) -> None:
    options, best, best_column = job.scan.candidates.best[job.searched[at.block, PLACE]], -math.inf, LAST
    for column in across_block(at, 0, len(options)):
        if options[column].feature >= 0 and _outranks(options[column].score, column, best, best_column):
            best, best_column = options[column].score, column
    _keep_best(at, best, best_column)


@compiled
def _keep_winner(job: Scanning, at: Place) -> None:
    place, found, winners, (_, column) = (
        job.searched[at.block, PLACE],
        job.scan.candidates,
        job.winners,
        _best_of_block(at),
    )
    if column == LAST:
        return
    if at.thread == 0:
        winners.best[place, 0] = found.best[place, column]
    for channel in across_block(at, 0, len(found.left_totals[place, column])):
        winners.left_totals[place, 0, channel] = found.left_totals[place, column, channel]
    for index in across_block(at, 0, found.best[place, column].listed):
        winners.listed_codes[place, 0, index] = found.listed_codes[place, column, index]


CHOOSE_FEATURES = Program((_compare_features, _keep_winner), WARP, 2 * WARP)
