"""Scoring candidate splits, eight at a time, and keeping the best.

Whatever the tree method, candidates are laid out as `sums[channel, cell]`: what each would send left.
"""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from hornbeam.data.layout import LANES
from hornbeam.params import Params
from hornbeam.runtime import Array, Const, Record, compiled, select, simd
from hornbeam.runtime.elementary import TINY
from hornbeam.tree.gain import best_weight, clip, score
from hornbeam.tree.nodes import FIRST, Nodes

ROUNDING = 2.0**-40
CANDIDATE = np.dtype(
    [
        ("score", np.float64),  # of the two children
        *((name, np.int64) for name in ("feature", "code", "missing_left", "listed")),
        ("threshold", np.float64),
    ]
)


class Rules(Record):
    """What a split must satisfy, and how it is scored."""

    reg_lambda: float
    reg_alpha: float
    least_hess: float  # of a child, summed over outputs; above 0
    least_rows: float
    most_weight: float
    signs: Array  # each feature's monotone constraint
    width: Const  # outputs in a leaf
    tiers: int
    is_tiered: Const  # whether there are several
    children_score: Callable[..., Any]

    @classmethod
    def of(cls, params: Params, columns: int, width: int, tiers: int) -> Self:
        signs = (
            np.array(params.monotone_constraints, float) if params.monotone_constraints else np.zeros(columns)
        )
        constrained = params.reg_alpha or params.max_delta_step or params.min_child_samples or signs.any()
        return cls(
            reg_lambda=params.reg_lambda,
            reg_alpha=params.reg_alpha,
            least_hess=max(params.min_child_weight * width, 1e-300),
            least_rows=params.min_child_samples,
            most_weight=params.max_delta_step or math.inf,
            signs=signs,
            width=width,
            tiers=tiers,
            is_tiered=tiers > 1,
            children_score=_constrained_score if constrained or width > 1 else _plain_score,
        )


class Candidates(Record):
    """The best split of each node of the batch within each group of features."""

    best: Array  # (batch, groups) CANDIDATE
    left_totals: Array  # (batch, groups, channels)
    listed_codes: Array  # (batch, groups, most)
    allowed: Array  # (batch, features) uint8, or no rows if all features are allowed

    @classmethod
    def empty(cls, nodes: Nodes, batch: int, groups: int, allowed: Array) -> Self:
        left_totals = np.empty((batch, groups, nodes.totals.shape[1]))
        listed_codes = np.empty((batch, groups, nodes.listed_codes.shape[1]), np.int32)
        return cls(np.empty((batch, groups), CANDIDATE), left_totals, listed_codes, allowed)


@compiled
def later_tiers(rules: Rules, channel: int) -> range:
    """The channels that hold the finer parts of one of the first tier's. Usually there are none."""
    stride = 2 * rules.width
    return range(channel + stride, stride * rules.tiers if rules.is_tiered else 0, stride)


@compiled
def total_of(rules: Rules, totals: Array, channel: int) -> float:
    """A node's sum in one channel, with its finer parts."""
    total: float = totals[channel]
    for finer in later_tiers(rules, channel):
        total += totals[finer]
    return total


@compiled
def leaf_weight(rules: Rules, grad: Any, hess: Any, bounds: Array, output: int) -> Any:
    return clip(
        best_weight(grad, hess, rules.reg_lambda, rules.reg_alpha), bounds[2 * output], bounds[2 * output + 1]
    )


@compiled
def leaf_score(rules: Rules, totals: Array, bounds: Array) -> float:
    total = 0.0
    for output in range(rules.width):
        grad, hess = total_of(rules, totals, 2 * output), total_of(rules, totals, 2 * output + 1)
        total += score(
            grad, hess, leaf_weight(rules, grad, hess, bounds, output), rules.reg_lambda, rules.reg_alpha
        )
    return total


@compiled
def child_weights(
    rules: Rules, grads: Any, hessians: Any, totals: Array, bounds: Array, output: int, sign: Any
) -> Any:
    """The weights of both children, given the pairs of their sums, and whether they go against `sign`."""
    left = leaf_weight(rules, grads[0], hessians[0], bounds, output)
    right = leaf_weight(rules, grads[1], hessians[1], bounds, output)
    broken = sign * (right - left) < 0
    if rules.width == 1:
        return left, right, broken
    # One output of many does not veto a split: its two children share a weight.
    total_grad, total_hess = total_of(rules, totals, 2 * output), total_of(rules, totals, 2 * output + 1)
    shared = leaf_weight(rules, total_grad / 2, total_hess / 2, bounds, output)
    return select(broken, shared, left), select(broken, shared, right), broken


@compiled
def _sent_left(row: Any, channel: int) -> Any:
    """`row` is the sums, the candidates' cell, and a cell whose sums to take off in the lanes of a mask."""
    sums, cell, removed_cell, removed = row
    return simd.load(sums[channel], cell, LANES) - select(
        removed, simd.load(sums[channel], removed_cell, LANES), 0.0
    )


@compiled
def _sides(rules: Rules, row: Any, totals: Array, channel: int) -> tuple[Any, Any]:
    """What the candidates send left and right. Subtracting tier by tier keeps a small side exact."""
    left = _sent_left(row, channel)
    right = totals[channel] - left
    for finer in later_tiers(rules, channel):
        part = _sent_left(row, finer)
        left, right = left + part, right + (totals[finer] - part)
    return left, right


@compiled
def _plain_score(rules: Rules, row: Any, totals: Array, bounds: Array, signs: Any, to_beat: Any) -> Any:
    """G²/(H + λ) of both children, over one division."""
    left_grad, right_grad = _sides(rules, row, totals, 0)
    left_hess, right_hess = _sides(rules, row, totals, 1)
    left, right = left_hess + rules.reg_lambda, right_hess + rules.reg_lambda
    both = (left_grad * left_grad * right + right_grad * right_grad * left) / (left * right)
    return select(min(left_hess, right_hess) >= rules.least_hess, both, -math.inf)


@compiled
def _constrained_score(rules: Rules, row: Any, totals: Array, bounds: Array, signs: Any, to_beat: Any) -> Any:
    # No constraint raises a score, so most candidates are out before their weights are known.
    if rules.width == 1 and not simd.bits(
        _plain_score(rules, row, totals, bounds, signs, to_beat) * (1 + ROUNDING) >= to_beat
    ):
        return simd.splat(-math.inf, LANES)
    both = left_hess = right_hess = simd.splat(0.0, LANES)
    for output in range(rules.width):
        grads, hessians = _sides(rules, row, totals, 2 * output), _sides(rules, row, totals, 2 * output + 1)
        left, right, broken = child_weights(rules, grads, hessians, totals, bounds, output, signs)
        left_score = score(grads[0], hessians[0], left, rules.reg_lambda, rules.reg_alpha)
        both += left_score + score(grads[1], hessians[1], right, rules.reg_lambda, rules.reg_alpha)
        both = select(broken & (rules.width == 1), -math.inf, both)
        left_hess, right_hess = left_hess + hessians[0], right_hess + hessians[1]
    if rules.least_rows:
        counts = len(totals) - 2
        rows = _sent_left(row, counts)
        both = select(min(rows, totals[counts] - rows) >= rules.least_rows, both, -math.inf)
    return select(min(left_hess, right_hess) >= rules.least_hess, both, -math.inf)


@compiled
def best_in_lanes(
    rules: Rules, nodes: Nodes, node: int, start: Any, walk: Any, signs: Any, to_beat: float
) -> Any:
    """Each lane's best score, if that is at least `to_beat`, and the cell of the first row to reach it.

    `start` is as for `_sent_left`; `walk` is the step between rows of candidates, and their count.
    """
    (sums, cell, removed_cell, removed), (step, count) = start, walk
    totals, bounds = nodes.totals[node], nodes.bounds[node]
    best, best_cell, cells = (
        simd.splat(to_beat - abs(to_beat) * ROUNDING - TINY, LANES),
        simd.splat(cell, LANES),
        simd.splat(cell, LANES),
    )
    for _ in range(count):
        scores = rules.children_score(rules, (sums, cell, removed_cell, removed), totals, bounds, signs, best)
        best_cell, best = select(scores > best, cells, best_cell), max(best, scores)
        cell, cells = cell + step, cells + step
    return best, best_cell


@compiled
def best_in_sequence(
    rules: Rules, nodes: Nodes, node: int, sums: Array, span: Any, feature: int, to_beat: float
) -> Any:
    """The best score among one feature's candidates, if that is at least `to_beat`, and its position.

    `span` is their start, their end, and whether the last of equals wins. Cells past the end are cleared.
    """
    first, end, backwards = span
    for channel in range(len(sums)):
        simd.store(sums[channel], end, simd.splat(0.0, LANES))  # an empty child is never valid
    rows, step = (end - first + LANES - 1) // LANES, select(backwards, -1, 1)
    start = (sums, first + backwards * (rows - 1) * LANES, 0, simd.lane_numbers(LANES) < 0)
    signs = simd.splat(rules.signs[feature], LANES)
    scores, cells = best_in_lanes(rules, nodes, node, start, (step * LANES, rows), signs, to_beat)
    best = simd.largest(scores)
    return best, step * simd.smallest(select(scores == best, (cells + simd.lane_numbers(LANES)) * step, end))


@compiled
def place_of(nodes: Nodes, node: int) -> int:
    """The node's place in its batch."""
    place: int = node - nodes.batch[FIRST]
    return place


@compiled
def is_allowed(candidates: Candidates, place: int, feature: int) -> bool:
    return len(candidates.allowed) == 0 or candidates.allowed[place, feature] != 0


@compiled
def beats(best: Any, children_score: float, feature: int) -> bool:
    """Among equal scores, the lowest feature wins, and then the first candidate offered."""
    return bool(children_score > best.score or (children_score == best.score and feature < best.feature))
