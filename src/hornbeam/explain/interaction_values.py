"""Shapley interactions, as an addition to the tour in quadrature.py.

Two features interact by the integral of the second derivative of the expected margin. At a split, its
feature's integrand k P D z / g² depends on another feature only through P, and the logarithm of P changes
with that feature by (1 - z) / (t + z(1 - t)) for a row that agrees with all its edges above, whose shares
multiply to z, and by -1 / (1 - t) for any other row. Each split credits the features above it; together
the splits cover every pair.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.explain.quadrature import ROW_LANES, QuadratureArgs, agreement, credit, gauss_legendre
from hornbeam.runtime import Array, Record, compiled, select, simd


class FeaturePairs(Record):
    """For each split, the other features on its path, and what each gains with the split's own."""

    starts: Array  # (splits + 1,) where each split's entries start in `edges` and `cells`
    edges: Array  # for each other feature above the split, its lowest edge
    cells: Array  # the row of the totals that the two features share
    agreeing: Array  # (edges, points) float32, halved: each of the two features gets half
    differing: Array  # (points,)


@compiled
def _keep_term(terms: Array, row: int, term: Any) -> None:
    simd.store(terms, row, term)


@compiled
def _weighted_sum(terms: Array, row: int, weights: Array) -> Any:
    total = simd.load(terms[0], row, ROW_LANES) * weights[0]
    for point in range(1, len(weights)):
        total += simd.load(terms[point], row, ROW_LANES) * weights[point]
    return total


@compiled
def _credit_pairs(args: QuadratureArgs, number: int, stack: Array, totals: Array, count: int) -> None:
    pairs = args.pairs
    for row in range(0, count, ROW_LANES):
        if_differing = _weighted_sum(stack[0], row, pairs.differing)
        for entry in range(pairs.starts[number], pairs.starts[number + 1]):
            edge = pairs.edges[entry]
            turns, sign = agreement(args.stats.splits, stack, edge)
            if_agreeing = _weighted_sum(stack[0], row, pairs.agreeing[edge])
            gain = select(simd.load(turns, row, ROW_LANES) * sign > 0, if_agreeing, if_differing)
            credit(totals[pairs.cells[entry]], row, gain)


def _edges_above(splits: Array) -> Array:
    """`(splits, positions)`: the lowest edge above each split of each other feature on its path, or -1."""
    above = np.full((len(splits), splits["features"].max(initial=0)), -1, np.int32)
    by_depth = np.argsort(splits["depth"], kind="stable")
    for layer in np.split(by_depth, np.cumsum(np.bincount(splits["depth"])))[1:]:
        edge = splits["parent"][layer]
        above[layer] = above[edge >> 1]
        above[layer, splits["position"][edge >> 1]] = edge
    above[np.arange(len(splits)), splits["position"]] = -1
    return above


def with_pairs(args: QuadratureArgs) -> tuple[QuadratureArgs, Array]:
    """The same tour, which also credits pairs; and the `(2, pairs)` features that meet on some path."""
    splits, count = args.stats.splits, len(args.stats.columns)
    above = _edges_above(splits)
    edges, sizes = above[above >= 0], (above >= 0).sum(axis=1)
    one, other = np.repeat(splits["feature"], sizes), splits["feature"][edges >> 1]
    keys = np.minimum(one, other).astype(np.int64) * count + np.maximum(one, other)
    keys, pair_of = np.unique(keys, return_inverse=True)
    points, _ = gauss_legendre(args.stats)
    sides = np.column_stack([splits["left_share"], splits["right_share"]])
    shares = (splits["arriving"][:, None] * sides).reshape(-1, 1)
    pairs = FeaturePairs(
        starts=np.concatenate([[0], np.cumsum(sizes)]),
        edges=edges,
        cells=(count + pair_of).astype(np.int32),
        agreeing=((1 - shares) / (points + shares * (1 - points)) / 2).astype(np.float32),
        differing=(-1 / (1 - points) / 2).astype(np.float32),
    )
    args = replace(args, keep_term=_keep_term, credit_pairs=_credit_pairs, pairs=pairs)
    return args, np.array(np.divmod(keys, count))
