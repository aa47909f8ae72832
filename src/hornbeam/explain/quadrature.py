"""Exact Shapley values of a tree, by quadrature, with vector lanes running over rows.

Let each feature be known with probability t. A feature's Shapley value is the integral over t in [0, 1] of
how much knowing it changes the expected margin. That is a polynomial of degree below the number of features
on a path, so a few Gauss-Legendre points integrate it exactly.

Take a split with shares sL and sR, whose feature's earlier edges have shares that multiply to z, and let
g = t + z(1 - t). A row's *turn* k is sL if it goes right, -sR if it goes left, and 0 if it disagreed with one
of those earlier edges. With P the chance of reaching the split, and S the expected margin once there:

    r = sR + k t / g                 the chance of going right
    P(right) = P r,   P(left) = P - P(right)
    S = S(left) + r D,   D = S(right) - S(left)
    the feature gains the integral of k P D z / g²

One depth-first tour gives P on the way down and S on the way back. S takes the place of P on the stack.
"""

import math
from typing import Any

import numpy as np

from hornbeam.explain.split_stats import Survey, first_split
from hornbeam.inference.engines.threshold_bins import TILE
from hornbeam.inference.flat_forest import in_set
from hornbeam.runtime import Array, Record, compiled, machine, select, simd

LANES = 32
BOTH_LEAVES = 3


@compiled
def keep_nothing(terms: Array, row: int, term: Any) -> None:
    pass


@compiled
def credit_no_pairs(job: Any, number: int, stack: Array, totals: Array, count: int) -> None:
    pass


class Quadrature(Record):
    survey: Survey
    slopes: Array  # (splits, points) float32: t / g
    rates: Array  # (splits, points) float32: the point's weight * z / g²
    decide: Any
    keep_term: Any = keep_nothing  # these three are for interactions: see pairs.py
    credit_pairs: Any = credit_no_pairs
    pairs: Any = None


def gauss_legendre(survey: Survey) -> tuple[Array, Array]:
    """Points in (0, 1) and their weights: exact up to 16 features on a path, then to float32's precision."""
    features = survey.splits["features"].max(initial=1)
    points, weights = np.polynomial.legendre.leggauss(math.ceil(min(features / 2, 2 * math.sqrt(features))))
    return (points + 1) / 2, weights / 2


def constants(survey: Survey) -> tuple[Array, Array]:
    points, weights = gauss_legendre(survey)
    arriving = survey.splits["arriving"][:, None]
    mixed = points + arriving * (1 - points)
    return (points / mixed).astype(np.float32), (weights * arriving / mixed**2).astype(np.float32)


def stack_shape(job: Quadrature) -> tuple[int, int]:
    """For each row: a P or S for each side of each level, and a turn for each level. See `_frames`."""
    return 3 * (int(job.survey.flat.extents["depth"].max()) + 1) + 1, job.slopes.shape[1]


@compiled
def _frames(stack: Array, split: Any) -> tuple[Array, Array, Array, Array]:
    """The split's own frame, its children's, and its turns. Frame 0 is for interactions."""
    first = 3 * split.level + 1
    return stack[first + (split.parent & 1)], stack[first + 3], stack[first + 4], stack[first + 2, 0]


@compiled
def agreement(splits: Array, stack: Array, edge: int) -> tuple[Array, Any]:
    """Turns and a sign. Their product is positive if a row agrees with `edge` and its `earlier` edges."""
    return stack[3 * splits[edge >> 1].level + 3, 0], np.float32(2 * (edge & 1) - 1)


@compiled
def decide_by_rank(
    survey: Survey, split: Any, tile: Array, count: int, decisions: Array
) -> tuple[Array, int]:
    """Integers that exceed a cut for the rows that go right."""
    return tile[split.offset :], split.cut


@compiled
def decide_by_set(survey: Survey, split: Any, tile: Array, count: int, decisions: Array) -> tuple[Array, int]:
    step, ranks = survey.flat.steps[split.node], tile[split.offset :]
    first_bit, limit = step.first_bit, step.limit
    if limit == 0:
        return ranks, split.cut
    for row in range(count):
        decisions[row] = in_set(survey.flat.sets, first_bit, limit, ranks[row])
    return decisions, 0


@compiled
def _find_turns(splits: Array, split: Any, ranks: Array, cut: int, stack: Array, count: int) -> None:
    turns, to_right, to_left = stack[3 * split.level + 3, 0], split.left_share, -split.right_share
    earlier, sign = agreement(splits, stack, max(split.earlier, 0))
    repeated = split.earlier >= 0
    for row in range(0, count, LANES):
        turn = select(simd.load(ranks, row, LANES) > cut, to_right, to_left)
        if repeated:
            turn = select(simd.load(earlier, row, LANES) * sign > 0, turn, np.float32(0))
        simd.store(turns, row, turn)


@compiled
def credit(totals: Array, row: int, gain: Any) -> None:
    simd.store(totals, row, simd.load(totals, row, LANES) + simd.convert(gain, np.float64))


@compiled
def _go_down(job: Quadrature, number: int, low: Any, high: Any, stack: Array, count: int) -> None:
    """Give each child its P, or its S if it is a leaf. `low` and `high` are the children's values."""
    split = job.survey.splits[number]
    own, left, right, turns = _frames(stack, split)
    slopes, share, leaves = job.slopes[number], split.right_share, split.leaves
    for row in range(0, count, LANES):
        turn = simd.load(turns, row, LANES)
        for point in range(len(slopes)):
            reach = simd.load(own[point], row, LANES)
            reach_right = reach * (turn * slopes[point] + share)
            simd.store(left[point], row, simd.splat(low, LANES) if leaves & 1 else reach - reach_right)
            simd.store(right[point], row, simd.splat(high, LANES) if leaves & 2 else reach_right)


@compiled
def _come_back(job: Quadrature, number: int, stack: Array, totals: Array, count: int) -> None:
    split = job.survey.splits[number]
    own, left, right, turns = _frames(stack, split)
    slopes, rates, share, gains = (
        job.slopes[number],
        job.rates[number],
        split.right_share,
        totals[split.feature],
    )
    for row in range(0, count, LANES):
        turn, gain = simd.load(turns, row, LANES), simd.splat(np.float32(0), LANES)
        for point in range(len(slopes)):
            low = simd.load(left[point], row, LANES)
            difference = simd.load(right[point], row, LANES) - low
            term = simd.load(own[point], row, LANES) * difference * rates[point]
            job.keep_term(stack[0, point], row, term * turn)
            gain += term
            simd.store(own[point], row, low + difference * (turn * slopes[point] + share))
        credit(gains, row, gain * turn)


@compiled
def _cross_twig(
    job: Quadrature, number: int, low: Any, high: Any, stack: Array, totals: Array, count: int
) -> None:
    """Down and back at once, for a split with two leaves, whose D is the same for every row."""
    split = job.survey.splits[number]
    own, _, _, turns = _frames(stack, split)
    slopes, rates, gains = job.slopes[number], job.rates[number], totals[split.feature]
    mean = low + (high - low) * split.right_share
    for row in range(0, count, LANES):
        change, gain = simd.load(turns, row, LANES) * (high - low), simd.splat(np.float32(0), LANES)
        for point in range(len(slopes)):
            term = simd.load(own[point], row, LANES) * rates[point]
            job.keep_term(stack[0, point], row, term * change)
            gain += term
            simd.store(own[point], row, change * slopes[point] + mean)
        credit(gains, row, gain * change)


@compiled
def explain_tree(
    job: Quadrature, tree: int, start: int, tile: Array, stack: Array, totals: Array, count: int
) -> None:
    """Add one output of one tree to `totals`. The value of node `n` is at `start + n`."""
    survey, flat, decisions = job.survey, job.survey.flat, machine.on_stack(np.int32, TILE)
    for point in range(len(stack[2])):
        stack[2, point][:count] = 1.0  # a root's parent is -1, which is odd
    stop, end = 2 * first_split(flat, tree), 2 * first_split(flat, tree + 1)
    while stop < end:
        number = survey.tour[stop] >> 1
        split = survey.splits[number]
        if survey.tour[stop] & 1:
            _come_back(job, number, stack, totals, count)
        else:
            ranks, cut = job.decide(survey, split, tile, count, decisions)
            _find_turns(survey.splits, split, ranks, cut, stack, count)
            left = start + flat.steps[split.node].left
            low, high = np.float32(flat.values[left]), np.float32(flat.values[left + 1])
            if split.leaves != BOTH_LEAVES:
                _go_down(job, number, low, high, stack, count)
                stop += 1
                continue
            _cross_twig(job, number, low, high, stack, totals, count)
            stop += 1
        job.credit_pairs(job, number, stack, totals, count)
        stop += 1
