"""Shapley interactions, as an addition to the tour in quadrature.py.

Two features interact by the integral of the second derivative of the expected margin. At a split, its
feature's integrand k P D z / g² depends on another feature only through P, and the logarithm of P changes
with that feature by (1 - z) / (t + z(1 - t)) for a row that agrees with all its edges above, whose shares
multiply to z, and by -1 / (1 - t) for any other row. Each split credits the features above it; together
the splits cover every pair.
"""

from typing import Any

import numpy as np

from hornbeam.explain.quadrature import LANES, Quadrature, agreement, credit, gauss_legendre
from hornbeam.explain.split_stats import Survey
from hornbeam.runtime import Array, Record, compiled, select, simd


class Pairs(Record):
    starts: Array  # (splits + 1,) where each split's entries start in `edges` and `cells`
    edges: Array  # for each other feature above the split, its lowest edge
    cells: Array  # the row of the totals that the two features share
    agreeing: Array  # (edges, points) float32, halved: each of the two features gets half
    differing: Array  # (points,)


@compiled
def keep_term(terms: Array, row: int, term: Any) -> None:
    simd.store(terms, row, term)


@compiled
def _weighted_sum(terms: Array, row: int, weights: Array) -> Any:
    total = simd.load(terms[0], row, LANES) * weights[0]
    for point in range(1, len(weights)):
        total += simd.load(terms[point], row, LANES) * weights[point]
    return total


@compiled
def credit_pairs(job: Quadrature, number: int, stack: Array, totals: Array, count: int) -> None:
    pairs = job.pairs
    for row in range(0, count, LANES):
        if_differing = _weighted_sum(stack[0], row, pairs.differing)
        for entry in range(pairs.starts[number], pairs.starts[number + 1]):
            edge = pairs.edges[entry]
            turns, sign = agreement(job.survey.splits, stack, edge)
            if_agreeing = _weighted_sum(stack[0], row, pairs.agreeing[edge])
            gain = select(simd.load(turns, row, LANES) * sign > 0, if_agreeing, if_differing)
            credit(totals[pairs.cells[entry]], row, gain)


def _edges_above(splits: Array) -> Array:
    """`(splits, positions)`: the lowest edge above each split of each other feature on its path, or -1."""
    above = np.full((len(splits), splits["features"].max(initial=0)), -1, np.int32)
    by_level = np.argsort(splits["level"], kind="stable")
    for level in np.split(by_level, np.cumsum(np.bincount(splits["level"])))[1:]:
        edge = splits["parent"][level]
        above[level] = above[edge >> 1]
        above[level, splits["position"][edge >> 1]] = edge
    above[np.arange(len(splits)), splits["position"]] = -1
    return above


def pairs_of(survey: Survey) -> tuple[Pairs, Array, Array]:
    """The tables, and the two features of each pair that meets on a path."""
    splits, count = survey.splits, len(survey.columns)
    above = _edges_above(splits)
    edges, sizes = above[above >= 0], (above >= 0).sum(axis=1)
    one, other = np.repeat(splits["feature"], sizes), splits["feature"][edges >> 1]
    keys, cells = np.unique(
        np.minimum(one, other).astype(np.int64) * count + np.maximum(one, other), return_inverse=True
    )
    points, _ = gauss_legendre(survey)
    shares = (
        splits["arriving"][:, None] * np.column_stack([splits["left_share"], splits["right_share"]])
    ).reshape(-1, 1)
    agreeing, differing = (1 - shares) / (points + shares * (1 - points)) / 2, -1 / (1 - points) / 2
    starts, cells = np.concatenate([[0], np.cumsum(sizes)]), (count + cells).astype(np.int32)
    return Pairs(starts, edges, cells, agreeing.astype(np.float32), differing.astype(np.float32)), *np.divmod(
        keys, count
    )
