"""Scoring candidate splits, eight at a time, and keeping the best.

Whatever the tree method, candidates are laid out as `sums[channel, cell]`: what each would send left.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from hornbeam.binning.histogram_layout import BLOCK_LANES
from hornbeam.params import Params
from hornbeam.runtime import Array, Const, Record, compiled, select, simd
from hornbeam.runtime.elementary import TINY, clamp
from hornbeam.tree.gain import best_weight, score
from hornbeam.tree.nodes import Nodes, NodeSums

ROUNDING = 2.0**-40
CANDIDATE = np.dtype(
    [
        ("score", np.float64),  # of the two children
        *((name, np.int64) for name in ("feature", "code", "missing_left", "listed")),
        ("threshold", np.float64),
    ]
)


class SplitParams(Record):
    """What a split must satisfy, and how it is scored."""

    reg_lambda: float
    reg_alpha: float
    min_child_hess: float  # of a child, summed over outputs; above 0
    min_child_rows: float
    max_weight: float
    signs: Array  # each feature's monotone constraint
    width: int  # outputs in a leaf. Kernels read it through `width_of`
    is_vector: Const  # whether there are several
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
            min_child_hess=max(params.min_child_weight * width, 1e-300),
            min_child_rows=params.min_child_samples,
            max_weight=params.max_delta_step or math.inf,
            signs=signs,
            width=width,
            is_vector=width > 1,
            tiers=tiers,
            is_tiered=tiers > 1,
            children_score=_constrained_score if constrained or width > 1 else _plain_score,
        )


class Candidates(Record):
    """The best split of each node of the batch within each group of features."""

    best: Array  # (batch, groups) CANDIDATE
    left_totals: Array  # (batch, groups, channels)
    listed_codes: Array  # (batch, groups, most)
    allowed: Array  # (batch, features) uint8, if `is_limited`
    is_limited: int  # else every node may split on every feature

    @classmethod
    def empty(cls, nodes: Nodes, batch: int, groups: int, allowed: Array | None) -> Self:
        return cls(
            best=np.empty((batch, groups), CANDIDATE),
            left_totals=np.empty((batch, groups, nodes.totals.shape[1])),
            listed_codes=np.empty((batch, groups, nodes.listed_codes.shape[1]), np.int32),
            allowed=np.empty((0, 0), np.uint8) if allowed is None else allowed,
            is_limited=allowed is not None,
        )


class CandidateVector(NamedTuple):
    """Eight candidates in neighbouring cells, each of which holds what its split would send left."""

    sums: Array  # (channels, cells)
    cell: int  # the first
    missing_cell: int  # the first of those that hold the sums over missing values
    missing_goes_right: Any  # a mask of the lanes from which those sums are taken off


@compiled
def width_of(params: SplitParams) -> int:
    """The number of outputs in a leaf. The usual 1 is known to the compiler, which then drops the loops."""
    return params.width if params.is_vector else 1


@compiled
def later_tiers(params: SplitParams, channel: int) -> range:
    """The channels that hold the finer parts of one of the first tier's. Usually there are none."""
    stride = 2 * width_of(params)
    return range(channel + stride, stride * params.tiers if params.is_tiered else 0, stride)


@compiled
def total_of(params: SplitParams, totals: Array, channel: int) -> float:
    """A node's sum in one channel, with its finer parts."""
    total: float = totals[channel]
    for finer in later_tiers(params, channel):
        total += totals[finer]
    return total


@compiled
def leaf_weight(params: SplitParams, grad: Any, hess: Any, bounds: Array, output: int) -> Any:
    """The best weight for one output of a leaf, within the node's bounds."""
    return clamp(
        best_weight(grad, hess, params.reg_lambda, params.reg_alpha),
        bounds[2 * output],
        bounds[2 * output + 1],
    )


@compiled
def leaf_score(params: SplitParams, totals: Array, bounds: Array) -> float:
    """A node's score as a leaf, over all its outputs."""
    total = 0.0
    for output in range(width_of(params)):
        grad, hess = total_of(params, totals, 2 * output), total_of(params, totals, 2 * output + 1)
        total += score(
            grad, hess, leaf_weight(params, grad, hess, bounds, output), params.reg_lambda, params.reg_alpha
        )
    return total


@compiled
def child_weights(
    params: SplitParams,
    grads: tuple[Any, Any],
    hessians: tuple[Any, Any],
    totals: Array,
    bounds: Array,
    output: int,
    sign: Any,
) -> Any:
    """The weights of both children, given the pairs of their sums, and whether they go against `sign`."""
    left = leaf_weight(params, grads[0], hessians[0], bounds, output)
    right = leaf_weight(params, grads[1], hessians[1], bounds, output)
    broken = sign * (right - left) < 0
    if not params.is_vector:
        return left, right, broken
    # One output of many does not veto a split: its two children share a weight.
    total_grad, total_hess = total_of(params, totals, 2 * output), total_of(params, totals, 2 * output + 1)
    shared = leaf_weight(params, total_grad / 2, total_hess / 2, bounds, output)
    return select(broken, shared, left), select(broken, shared, right), broken


@compiled
def _sent_left(vector: CandidateVector, channel: int) -> Any:
    sums = vector.sums[channel]
    missing = select(vector.missing_goes_right, simd.load(sums, vector.missing_cell, BLOCK_LANES), 0.0)
    return simd.load(sums, vector.cell, BLOCK_LANES) - missing


@compiled
def _sides(params: SplitParams, vector: CandidateVector, totals: Array, channel: int) -> tuple[Any, Any]:
    """What the candidates send left and right. Subtracting tier by tier keeps a small side exact."""
    left = _sent_left(vector, channel)
    right = totals[channel] - left
    for finer in later_tiers(params, channel):
        part = _sent_left(vector, finer)
        left, right = left + part, right + (totals[finer] - part)
    return left, right


@compiled
def _plain_score(
    params: SplitParams, vector: CandidateVector, totals: Array, bounds: Array, signs: Any, to_beat: Any
) -> Any:
    """G²/(H + λ) of both children, over one division."""
    left_grad, right_grad = _sides(params, vector, totals, 0)
    left_hess, right_hess = _sides(params, vector, totals, 1)
    left, right = left_hess + params.reg_lambda, right_hess + params.reg_lambda
    both = (left_grad * left_grad * right + right_grad * right_grad * left) / (left * right)
    return select(min(left_hess, right_hess) >= params.min_child_hess, both, -math.inf)


@compiled
def _constrained_score(
    params: SplitParams, vector: CandidateVector, totals: Array, bounds: Array, signs: Any, to_beat: Any
) -> Any:
    """The score of both children under α, bounds, signs and `min_child_samples`, or with vector leaves."""
    # No constraint raises a score, so most candidates are out before their weights are known.
    if not params.is_vector and not simd.bits(
        _plain_score(params, vector, totals, bounds, signs, to_beat) * (1 + ROUNDING) >= to_beat
    ):
        return simd.splat(-math.inf, BLOCK_LANES)
    both = left_hess = right_hess = simd.splat(0.0, BLOCK_LANES)
    for output in range(width_of(params)):
        grads = _sides(params, vector, totals, 2 * output)
        hessians = _sides(params, vector, totals, 2 * output + 1)
        left, right, broken = child_weights(params, grads, hessians, totals, bounds, output, signs)
        left_score = score(grads[0], hessians[0], left, params.reg_lambda, params.reg_alpha)
        both += left_score + score(grads[1], hessians[1], right, params.reg_lambda, params.reg_alpha)
        both = select(broken & (params.is_vector == 0), -math.inf, both)
        left_hess, right_hess = left_hess + hessians[0], right_hess + hessians[1]
    if params.min_child_rows:
        counts = len(totals) - 2
        rows = _sent_left(vector, counts)
        both = select(min(rows, totals[counts] - rows) >= params.min_child_rows, both, -math.inf)
    return select(min(left_hess, right_hess) >= params.min_child_hess, both, -math.inf)


@compiled
def best_in_lanes(
    params: SplitParams,
    nodes: NodeSums,
    node: int,
    start: CandidateVector,
    stride: int,
    count: int,
    signs: Any,
    to_beat: float,
) -> tuple[Any, Any]:
    """Score `count` vectors of candidates, `stride` cells apart.

    Returns each lane's best score, if that is at least `to_beat`, and the cell of the first vector with it.
    """
    totals, bounds, cell = nodes.totals[node], nodes.bounds[node], start.cell
    best = simd.splat(to_beat - abs(to_beat) * ROUNDING - TINY, BLOCK_LANES)
    best_cell = cells = simd.splat(cell, BLOCK_LANES)
    for _ in range(count):
        vector = CandidateVector(start.sums, cell, start.missing_cell, start.missing_goes_right)
        scores = params.children_score(params, vector, totals, bounds, signs, best)
        best_cell, best = select(scores > best, cells, best_cell), max(best, scores)
        cell, cells = cell + stride, cells + stride
    return best, best_cell


@compiled
def best_in_sequence(
    params: SplitParams,
    nodes: NodeSums,
    node: int,
    sums: Array,
    cells: range,
    last_wins: int,
    feature: int,
    to_beat: float,
) -> tuple[float, int]:
    """The best score among one feature's candidates, if that is at least `to_beat`, and its cell.

    Among equals the first wins, or else the last. The vector after the candidates' cells is cleared.
    """
    for channel in range(len(sums)):
        simd.store(sums[channel], cells.stop, simd.splat(0.0, BLOCK_LANES))  # an empty child is never valid
    count, direction = (cells.stop - cells.start + BLOCK_LANES - 1) // BLOCK_LANES, select(last_wins, -1, 1)
    first = cells.start + last_wins * (count - 1) * BLOCK_LANES
    start = CandidateVector(sums, first, 0, simd.lane_numbers(BLOCK_LANES) < 0)
    signs = simd.splat(params.signs[feature], BLOCK_LANES)
    scores, found = best_in_lanes(params, nodes, node, start, direction * BLOCK_LANES, count, signs, to_beat)
    best = simd.largest(scores)
    ordered = select(scores == best, (found + simd.lane_numbers(BLOCK_LANES)) * direction, cells.stop)
    return best, direction * simd.smallest(ordered)


@compiled
def is_allowed(candidates: Candidates, position: int, feature: int) -> bool:
    """Whether the node at this position in the batch may split on a feature."""
    return not candidates.is_limited or candidates.allowed[position, feature] != 0


@compiled
def beats(best: Any, children_score: float, feature: int) -> bool:
    """Whether a candidate beats the best so far. Among equals the lowest feature wins, and then the first."""
    return bool(children_score > best.score or (children_score == best.score and feature < best.feature))
