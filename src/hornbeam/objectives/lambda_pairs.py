"""LambdaMART's kernel: a logistic loss on pairs of a query's rows, weighted by what a swap would change.

For ranks i < j, every supported measure changes by `min(|gain[i] − gain[j]|, 1) · (upper[i] − lower[j])`.
"""

from typing import Any

import numpy as np

from hornbeam.data.gradients import Gradients
from hornbeam.objectives.ordering import ranked
from hornbeam.objectives.pointwise import MIN_HESSIAN
from hornbeam.objectives.queries import Layout
from hornbeam.runtime import Array, Const, Record, compiled, select, simd
from hornbeam.runtime.draws import substream, uniform
from hornbeam.runtime.elementary import LOG2_E, exp32, log1p, log1p32

LANES = 8
# The float32 rows of a thread's work space, each by rank within the query.
RANK, SCORE, ODDS, GAIN, UPPER, LOWER, GRAD, HESS, BIAS_ABOVE, BIAS_BELOW, COST_ABOVE, COST_BELOW = range(12)
WORK_ROWS = 12
WIDEST_SPREAD = 30.0  # of a query's scores, for ratios of float32 odds to be safe
SCORE_GAP_FLOOR = 0.01


class Draws(Record):
    """For drawing partners with another label. The last three arrays are those of `Queries`."""

    key: Array  # (1,) int64, new each round
    rank_of: Array  # (threads, longest) scratch
    row_ids: Array  # (positions,) int64
    by_label: Array
    grades: Array
    grade_starts: Array


class Biases(Record):
    """Row 0 is for the member of a pair with the higher label, and row 1 for the other."""

    factors: Array  # (2, tracked places)
    costs: Array  # (2, positions): the loss of each position's pairs


class Pairing(Record):
    layout: Layout
    gradients: Gradients
    gains: Array  # (positions,) float32
    discounts: Array
    set_changes: Any  # compiled: (work, size, discounts) fills UPPER and LOWER
    add_pairs: Any  # compiled: `top_pairs` or `drawn_pairs`
    count: int  # of top ranks, or of partners
    lanes: Const
    draws: Draws
    unbiased: Const
    biases: Biases
    normalise: int
    normalise_scores: int
    work: Array  # (threads, WORK_ROWS, longest + LANES or more)
    parts: int


@compiled
def constant_changes(work: Any, size: int, discounts: Any) -> None:
    work[UPPER][0:size] = 1.0


@compiled
def discount_changes(work: Any, size: int, discounts: Any) -> None:
    for rank in range(size):
        work[UPPER, rank] = work[LOWER, rank] = discounts[rank]


@compiled
def precision_changes(work: Any, size: int, discounts: Any) -> None:
    """A hit that moves takes its own precision along, and adds or takes 1 / rank at each hit it passes."""
    hits = passed = 0.0
    for rank in range(size):
        hit, share = select(work[GAIN, rank] > 0, 1.0, 0.0), 1.0 / (rank + 1)
        passed += hit * share
        work[UPPER, rank] = (hits + 1.0) * share - passed
        hits += hit
        work[LOWER, rank] = (hits + hit) * share - passed


@compiled
def _debiased(job: Pairing, work: Any, top: int, first: int, in_order: Any, change: Any, cost: Any) -> Any:
    """`change` over the biases of both places. The pairs' costs are noted, for the next round's biases."""
    above = select(in_order, work[BIAS_ABOVE, top], simd.load(work[BIAS_ABOVE], first, job.lanes))
    below = select(in_order, simd.load(work[BIAS_BELOW], first, job.lanes), work[BIAS_BELOW, top])
    cost_above = select((above >= 0.0) & (below > MIN_HESSIAN), cost / below, 0.0)
    cost_below = select((below >= 0.0) & (above > MIN_HESSIAN), cost / above, 0.0)
    work[COST_ABOVE, top] += simd.total(select(in_order, cost_above, 0.0))
    work[COST_BELOW, top] += simd.total(select(in_order, 0.0, cost_below))
    _add(job, work[COST_ABOVE], first, select(in_order, 0.0, cost_above))
    _add(job, work[COST_BELOW], first, select(in_order, cost_below, 0.0))
    return select(min(above, below) > MIN_HESSIAN, change / (above * below), change)


@compiled
def _add(job: Pairing, values: Any, first: int, amounts: Any) -> None:
    simd.store(values, first, simd.load(values, first, job.lanes) + amounts)


@compiled
def _pair_with(job: Pairing, work: Any, spread: float, top: int, start: int, end: int) -> Any:
    """Add the pairs of rank `top` with the lower ranks from `start` to `end`. Return their pulls' sizes."""
    score, gain, upper, per_odds = work[SCORE, top], work[GAIN, top], work[UPPER, top], 1.0 / work[ODDS, top]
    by_gap = job.normalise_scores != 0 and spread > 0.0
    grad = hess = pulls = simd.splat(np.float32(0), job.lanes)
    for first in range(start, end, job.lanes):
        gap = abs(score - simd.load(work[SCORE], first, job.lanes))
        lead = gain - simd.load(work[GAIN], first, job.lanes)
        change = min(abs(lead), 1.0) * abs(upper - simd.load(work[LOWER], first, job.lanes))
        change = select(simd.load(work[RANK], first, job.lanes) > top, change, 0.0)
        if by_gap:
            change = change / (gap + SCORE_GAP_FLOOR)
        if spread > WIDEST_SPREAD:
            odds = exp32(-gap)
        else:
            odds = min(simd.load(work[ODDS], first, job.lanes) * per_odds, 1.0)
        stays = 1.0 / (1.0 + odds)
        swaps, in_order = odds * stays, lead > 0.0
        if job.unbiased:
            cost = (select(in_order, gap, 0.0) + log1p32(odds)) * change
            change = _debiased(job, work, top, first, in_order, change, cost)
        pull, curvature = select(in_order, swaps, -stays) * change, max(stays * swaps, MIN_HESSIAN) * change
        _add(job, work[GRAD], first, pull)
        _add(job, work[HESS], first, curvature)
        grad, hess, pulls = grad - pull, hess + curvature, pulls + abs(pull)
    work[GRAD, top] += simd.total(grad)
    work[HESS, top] += simd.total(hess)
    return pulls


@compiled
def top_pairs(job: Pairing, thread: int, first: int, keys: Any, mask: int, spread: float) -> float:
    """Pair each top rank with all below it. Return the factor that normalises the query."""
    pulls = simd.splat(np.float32(0), job.lanes)
    for top in range(min(job.count, len(keys) - 1)):
        pulls += _pair_with(job, job.work[thread], spread, top, (top + 1) & -LANES, len(keys))
    total = 2.0 * simd.total(pulls)
    return float(log1p(total) * LOG2_E / total) if total > 0.0 else 1.0


@compiled
def drawn_pairs(job: Pairing, thread: int, first: int, keys: Any, mask: int, spread: float) -> float:
    """Pair each row with partners drawn from those with another label."""
    draws, size, rank_of = job.draws, len(keys), job.draws.rank_of[thread]
    for rank in range(size):
        rank_of[keys[rank] & mask] = rank
    for position in range(first, first + size):
        grade, own = draws.grades[position], rank_of[position - first]
        alike_start = draws.grade_starts[grade]
        alike = draws.grade_starts[grade + 1] - alike_start
        key = substream(draws.key[0], draws.row_ids[position])
        for draw in range(job.count if alike < size else 0):
            pick = first + int(uniform(key, draw) * (size - alike))
            other = rank_of[draws.by_label[pick + select(pick >= alike_start, alike, 0)] - first]
            _pair_with(job, job.work[thread], spread, min(own, other), max(own, other), max(own, other) + 1)
    return 1.0 / job.count


@compiled
def _lay_out(job: Pairing, work: Any, first: int, keys: Any, mask: int) -> float:
    """Fill the work space for one query. Return the spread of its scores."""
    margins, rows, size = job.gradients.margins[0], job.layout.rows[first:], len(keys)
    best = margins[rows[keys[0] & mask]]
    for rank in range(size):
        place = keys[rank] & mask
        work[SCORE, rank], work[GAIN, rank] = (
            max(margins[rows[place]] - best, -1e30),
            job.gains[first + place],
        )
        if job.unbiased:
            tracked = place < len(job.biases.factors[0])
            work[BIAS_ABOVE, rank] = job.biases.factors[0, place] if tracked else -1.0
            work[BIAS_BELOW, rank] = job.biases.factors[1, place] if tracked else -1.0
    zeros = simd.splat(np.float32(0), LANES)
    for rank in range(0, size, LANES):
        ranks = simd.convert(simd.convert(simd.lane_numbers(LANES), np.int32) + rank, np.float32)
        simd.store(work[RANK], rank, select(ranks < size, ranks, -1.0))
        simd.store(work[ODDS], rank, exp32(simd.load(work[SCORE], rank, LANES)))
        for row in range(GRAD, HESS + 1):
            simd.store(work[row], rank, zeros)
        for row in range(COST_ABOVE, COST_BELOW + 1 if job.unbiased else 0):
            simd.store(work[row], rank, zeros)
    job.set_changes(work, size, job.discounts)
    return -float(work[SCORE, size - 1])


@compiled
def differentiate(job: Pairing, part: int, thread: int) -> None:
    layout, gradients, work = job.layout, job.gradients, job.work[thread]
    for query in range(layout.part_starts[part], layout.part_starts[part + 1]):
        first = layout.starts[query]
        rows = layout.rows[first : layout.starts[query + 1]]
        if len(rows) == 0:
            continue
        keys, mask = ranked(gradients.margins[0], rows, layout.keys[thread])
        factor = job.add_pairs(job, thread, first, keys, mask, _lay_out(job, work, first, keys, mask))
        factor = factor if job.normalise else 1.0
        for rank in range(len(rows)):
            place = keys[rank] & mask
            gradients.grad[0, rows[place]] = work[GRAD, rank] * factor
            gradients.hess[0, rows[place]] = work[HESS, rank] * (2.0 * factor)
            if job.unbiased:
                job.biases.costs[0, first + place] = work[COST_ABOVE, rank]
                job.biases.costs[1, first + place] = work[COST_BELOW, rank]
