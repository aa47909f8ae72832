"""LambdaMART's kernel: a logistic loss on pairs of a query's rows, weighted by what a swap would change.

A row's *offset* is where it stands in its query as given, and its *rank* where it stands by score.
For ranks i < j, every supported measure changes by `min(|gain[i] − gain[j]|, 1) · (upper[i] − lower[j])`.
"""

from typing import Any

import numpy as np

from hornbeam.data.gradients import Gradients
from hornbeam.objectives.ordering import ranked
from hornbeam.objectives.pointwise import MIN_HESSIAN
from hornbeam.objectives.queries import QueryLayout
from hornbeam.runtime import Array, Const, Record, compiled, select, simd
from hornbeam.runtime.draws import substream, uniform
from hornbeam.runtime.elementary import LOG2_E, exp32, log1p, log1p32

PAIR_LANES = 8
# The float32 rows of a thread's work space, each by rank within the query.
RANK, SCORE, ODDS, GAIN, UPPER, LOWER, GRAD, HESS, BIAS_ABOVE, BIAS_BELOW, COST_ABOVE, COST_BELOW = range(12)
WORK_ROWS = 12
WIDEST_SPREAD = 30.0  # of a query's scores, for ratios of float32 odds to be safe
SCORE_GAP_FLOOR = 0.01


class Draws(Record):
    """What it takes to draw partners with another label. The last three arrays are those of `Queries`."""

    key: Array  # (1,) int64, new each round
    rank_of: Array  # (threads, longest) scratch
    row_ids: Array  # (positions,) int64
    by_label: Array
    grades: Array
    grade_starts: Array


class Biases(Record):
    """The position bias of unbiased LambdaMART.

    Row 0 is for the member of a pair with the higher label, and row 1 for the other.
    """

    factors: Array  # (2, tracked offsets)
    costs: Array  # (2, positions): the loss of each position's pairs


class PairArgs(Record):
    """The arguments of `differentiate`."""

    layout: QueryLayout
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
    work: Array  # (threads, WORK_ROWS, longest + PAIR_LANES or more)
    parts: int


@compiled
def constant_changes(work: Array, size: int, discounts: Array) -> None:
    """Fill UPPER for the number of pairs in order, to which every swap matters alike. LOWER stays 0."""
    work[UPPER][0:size] = 1.0


@compiled
def discount_changes(work: Array, size: int, discounts: Array) -> None:
    """Fill UPPER and LOWER for NDCG."""
    for rank in range(size):
        work[UPPER, rank] = work[LOWER, rank] = discounts[rank]


@compiled
def precision_changes(work: Array, size: int, discounts: Array) -> None:
    """Fill UPPER and LOWER for average precision.

    A hit that moves takes its own precision along, and adds or takes 1 / rank at each hit it passes.
    """
    hits = passed = 0.0
    for rank in range(size):
        hit, share = select(work[GAIN, rank] > 0, 1.0, 0.0), 1.0 / (rank + 1)
        passed += hit * share
        work[UPPER, rank] = (hits + 1.0) * share - passed
        hits += hit
        work[LOWER, rank] = (hits + hit) * share - passed


@compiled
def _debiased(
    args: PairArgs, work: Array, top: int, first: int, in_order: Any, change: Any, cost: Any
) -> Any:
    """`change` over the biases of both offsets. The pairs' costs are noted, for the next round's biases."""
    above = select(in_order, work[BIAS_ABOVE, top], simd.load(work[BIAS_ABOVE], first, args.lanes))
    below = select(in_order, simd.load(work[BIAS_BELOW], first, args.lanes), work[BIAS_BELOW, top])
    cost_above = select((above >= 0.0) & (below > MIN_HESSIAN), cost / below, 0.0)
    cost_below = select((below >= 0.0) & (above > MIN_HESSIAN), cost / above, 0.0)
    work[COST_ABOVE, top] += simd.total(select(in_order, cost_above, 0.0))
    work[COST_BELOW, top] += simd.total(select(in_order, 0.0, cost_below))
    _add(args, work[COST_ABOVE], first, select(in_order, 0.0, cost_above))
    _add(args, work[COST_BELOW], first, select(in_order, cost_below, 0.0))
    return select(min(above, below) > MIN_HESSIAN, change / (above * below), change)


@compiled
def _add(args: PairArgs, values: Array, first: int, amounts: Any) -> None:
    simd.store(values, first, simd.load(values, first, args.lanes) + amounts)


@compiled
def _pair_with(args: PairArgs, work: Array, spread: float, top: int, start: int, end: int) -> Any:
    """Add the pairs of rank `top` with the lower ranks from `start` to `end`. Return their pulls' sizes."""
    score, gain, upper = work[SCORE, top], work[GAIN, top], work[UPPER, top]
    per_odds = 1.0 / work[ODDS, top]
    by_gap = args.normalise_scores != 0 and spread > 0.0
    grad = hess = pulls = simd.splat(np.float32(0), args.lanes)
    for first in range(start, end, args.lanes):
        gap = abs(score - simd.load(work[SCORE], first, args.lanes))
        lead = gain - simd.load(work[GAIN], first, args.lanes)
        change = min(abs(lead), 1.0) * abs(upper - simd.load(work[LOWER], first, args.lanes))
        change = select(simd.load(work[RANK], first, args.lanes) > top, change, 0.0)
        if by_gap:
            change = change / (gap + SCORE_GAP_FLOOR)
        if spread > WIDEST_SPREAD:
            odds = exp32(-gap)
        else:
            odds = min(simd.load(work[ODDS], first, args.lanes) * per_odds, 1.0)
        stays = 1.0 / (1.0 + odds)
        swaps = odds * stays
        in_order = lead > 0.0
        if args.unbiased:
            cost = (select(in_order, gap, 0.0) + log1p32(odds)) * change
            change = _debiased(args, work, top, first, in_order, change, cost)
        pull = select(in_order, swaps, -stays) * change
        curvature = max(stays * swaps, MIN_HESSIAN) * change
        _add(args, work[GRAD], first, pull)
        _add(args, work[HESS], first, curvature)
        grad, hess, pulls = grad - pull, hess + curvature, pulls + abs(pull)
    work[GRAD, top] += simd.total(grad)
    work[HESS, top] += simd.total(hess)
    return pulls


@compiled
def top_pairs(args: PairArgs, thread: int, first: int, keys: Array, mask: int, spread: float) -> float:
    """Pair each top rank with all below it. Return the factor that normalises the query."""
    pulls = simd.splat(np.float32(0), args.lanes)
    for top in range(min(args.count, len(keys) - 1)):
        pulls += _pair_with(args, args.work[thread], spread, top, (top + 1) & -PAIR_LANES, len(keys))
    total = 2.0 * simd.total(pulls)
    return float(log1p(total) * LOG2_E / total) if total > 0.0 else 1.0


@compiled
def drawn_pairs(args: PairArgs, thread: int, first: int, keys: Array, mask: int, spread: float) -> float:
    """Pair each row with partners drawn from those with another label."""
    draws = args.draws
    size = len(keys)
    rank_of = draws.rank_of[thread]
    for rank in range(size):
        rank_of[keys[rank] & mask] = rank
    for position in range(first, first + size):
        grade, own = draws.grades[position], rank_of[position - first]
        alike_start = draws.grade_starts[grade]
        alike = draws.grade_starts[grade + 1] - alike_start
        key = substream(draws.key[0], draws.row_ids[position])
        if alike == size:
            continue
        for draw in range(args.count):
            pick = first + int(uniform(key, draw) * (size - alike))
            other = rank_of[draws.by_label[pick + select(pick >= alike_start, alike, 0)] - first]
            lower = max(own, other)
            _pair_with(args, args.work[thread], spread, min(own, other), lower, lower + 1)
    return 1.0 / args.count


@compiled
def _lay_out(args: PairArgs, work: Array, first: int, keys: Array, mask: int) -> float:
    """Fill the work space for one query. Return the spread of its scores."""
    margins = args.gradients.margins[0]
    rows = args.layout.rows[first:]
    size = len(keys)
    best = margins[rows[keys[0] & mask]]
    for rank in range(size):
        offset = keys[rank] & mask
        work[SCORE, rank] = max(margins[rows[offset]] - best, -1e30)
        work[GAIN, rank] = args.gains[first + offset]
        if args.unbiased:
            tracked = offset < len(args.biases.factors[0])
            work[BIAS_ABOVE, rank] = args.biases.factors[0, offset] if tracked else -1.0
            work[BIAS_BELOW, rank] = args.biases.factors[1, offset] if tracked else -1.0
    zeros = simd.splat(np.float32(0), PAIR_LANES)
    for rank in range(0, size, PAIR_LANES):
        ranks = simd.convert(simd.convert(simd.lane_numbers(PAIR_LANES), np.int32) + rank, np.float32)
        simd.store(work[RANK], rank, select(ranks < size, ranks, -1.0))
        simd.store(work[ODDS], rank, exp32(simd.load(work[SCORE], rank, PAIR_LANES)))
        simd.store(work[GRAD], rank, zeros)
        simd.store(work[HESS], rank, zeros)
        if args.unbiased:
            simd.store(work[COST_ABOVE], rank, zeros)
            simd.store(work[COST_BELOW], rank, zeros)
    args.set_changes(work, size, args.discounts)
    return -float(work[SCORE, size - 1])


@compiled
def differentiate(args: PairArgs, part: int, thread: int) -> None:
    """Fill the gradients of one part of the queries."""
    layout, gradients, work = args.layout, args.gradients, args.work[thread]
    for query in range(layout.part_starts[part], layout.part_starts[part + 1]):
        first = layout.starts[query]
        rows = layout.rows[first : layout.starts[query + 1]]
        if len(rows) == 0:
            continue
        keys, mask = ranked(gradients.margins[0], rows, layout.keys[thread])
        factor = args.add_pairs(args, thread, first, keys, mask, _lay_out(args, work, first, keys, mask))
        factor = factor if args.normalise else 1.0
        for rank in range(len(rows)):
            offset = keys[rank] & mask
            gradients.grad[0, rows[offset]] = work[GRAD, rank] * factor
            gradients.hess[0, rows[offset]] = work[HESS, rank] * (2.0 * factor)
            if args.unbiased:
                args.biases.costs[0, first + offset] = work[COST_ABOVE, rank]
                args.biases.costs[1, first + offset] = work[COST_BELOW, rank]
