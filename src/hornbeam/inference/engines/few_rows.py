"""Prediction for one row or a few, from numeric trees with one value in a leaf.

A row's cells become integer keys in the order of their float32 values. Each has two keys, which put NaN
below and above all else, and a split reads the one that sends NaN to its default side. A hop to a child is
then one comparison and one addition. A leaf reads a key that is always 0, and so stays where it is.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hornbeam.data.table import Dense
from hornbeam.data.thresholds import is_ordinary, to_float32
from hornbeam.inference.flat_forest import FlatForest, has_categories, split_nodes
from hornbeam.runtime import Array, Kernel, Record, compiled, machine, select, simd
from hornbeam.runtime.fastcall import FastCall

TREES_AT_ONCE = 12  # trees that descend together, each in a register
MAX_COLUMNS = 4096
KEYS = 2 * MAX_COLUMNS + 1
NANOSECONDS_PER_TREE = 8
LAST_KEY, SIGN_BIT = 2**32 - 1, 2**31
HOP = np.dtype([("last_left", np.uint32), ("key", np.uint16), ("ahead", np.uint16)])  # to the left child


class _FewRowsArgs(Record):
    """A forest in the form for a few rows."""

    hops: Array  # (nodes,) HOP
    values: Array  # (nodes,) float64
    roots: Array  # (trees + TREES_AT_ONCE,) int32
    depths: Array  # (trees,) int32: the greatest among TREES_AT_ONCE trees from each on
    outputs: Array  # (trees,) int32
    columns: int
    like_matrix: Array


@compiled
def _start(lane: int, nodes: Array, roots: Array) -> None:
    nodes[lane] = roots[lane]


@compiled
def _hop(lane: int, nodes: Array, hops: Array, keys: Array) -> None:
    hop = hops[nodes[lane]]
    nodes[lane] += np.int64(hop.ahead) + (hop.last_left < np.uint32(keys[np.int64(hop.key)]))


@compiled
def _land(lane: int, nodes: Array, values: Array, leaves: Array) -> None:
    leaves[lane] = values[nodes[lane]]


@compiled
def _key_of(bits: Any) -> Any:
    """From the bits of a float32 that is not -0, as a signed int64."""
    return (bits ^ (bits >> 63 | SIGN_BIT)) & LAST_KEY


@compiled
def _add_trees(args: _FewRowsArgs, keys: Array, margins: Array, first: int, end: int) -> None:
    nodes, leaves = machine.on_stack(np.int64, TREES_AT_ONCE), machine.on_stack(np.float64, TREES_AT_ONCE)
    for tree in range(first, end, TREES_AT_ONCE):
        machine.unrolled(_start, TREES_AT_ONCE, TREES_AT_ONCE, (nodes, args.roots[tree:]))
        for _ in range(args.depths[tree]):
            machine.unrolled(_hop, TREES_AT_ONCE, TREES_AT_ONCE, (nodes, args.hops, keys))
        machine.unrolled(_land, TREES_AT_ONCE, TREES_AT_ONCE, (nodes, args.values, leaves))
        if len(margins) == 1:
            total = margins[0]
            for leaf in leaves[: end - tree]:
                total += leaf
            margins[0] = total
        else:
            for lane in range(min(TREES_AT_ONCE, end - tree)):
                margins[args.outputs[tree + lane]] += leaves[lane]


@compiled
def _predict(
    args: _FewRowsArgs, matrix_id: int, intercept_id: int, margins_id: int, first: int, end: int
) -> None:
    matrix, margins = machine.borrow(matrix_id, args.like_matrix), machine.borrow(margins_id, np.float64)
    intercept, keys = machine.borrow(intercept_id, np.float64), machine.on_stack(np.uint32, KEYS)
    keys[0] = 0
    for row in range(len(matrix)):
        for column in range(args.columns):
            value = np.float32(matrix[row, column]) + np.float32(0)
            key = _key_of(np.int64(simd.reinterpret(value, np.int32)))
            keys[2 * column + 1] = select(value != value, 0, key)
            keys[2 * column + 2] = select(value != value, LAST_KEY, key)
        own = margins[row * len(intercept) : (row + 1) * len(intercept)]
        for output in range(len(own)):
            own[output] = intercept[output]
        _add_trees(args, keys, own, first, end)


def hops_of(flat: FlatForest, columns: int) -> Array | None:
    """Each node as a HOP, or None if the trees, which read so many columns, do not suit this engine."""
    if not 0 < len(flat.nodes) == len(flat.values) or columns > MAX_COLUMNS or has_categories(flat):
        return None
    positions = split_nodes(flat)
    splits = flat.nodes.take(positions)
    ahead = splits["left"] - positions
    thresholds = splits["threshold"].copy()
    if ahead.max(initial=0) >= 2**16 or not is_ordinary(thresholds).all():
        return None
    hops = np.zeros(len(flat.nodes), HOP)
    hops["last_left"][positions] = _key_of(to_float32(thresholds).view(np.int32).astype(np.int64)) - 1
    hops["key"][positions] = 2 * splits["feature"] + 1 + splits["missing"] - splits["left"]
    hops["ahead"][positions] = ahead
    return hops


class FewRowsTrees:
    """A forest as hops over integer keys."""

    def __init__(self, flat: FlatForest, hops: Array, columns: int) -> None:
        extents = flat.extents[:-1]
        roots, depths = np.zeros((2, len(extents) + TREES_AT_ONCE), np.int32)
        roots[:-TREES_AT_ONCE], depths[:-TREES_AT_ONCE] = extents["root"], extents["depth"]
        self._args_with = partial(
            _FewRowsArgs,
            hops=hops,
            values=flat.values,
            roots=roots,
            depths=np.max([depths[lane : lane - TREES_AT_ONCE] for lane in range(TREES_AT_ONCE)], axis=0),
            outputs=extents["output"].astype(np.int32),
            columns=columns,
        )
        self._row_cost = NANOSECONDS_PER_TREE * len(extents)
        self._kernels: dict[np.dtype, FastCall] = {}

    def call_for(self, table: Dense) -> Callable[..., int]:
        """A function of `(matrix, intercept, margins, first_tree, end_tree)`, for tables like this one.

        The matrix is contiguous by rows. The margins are flat, row after row.
        """
        dtype = table.values.dtype
        if (kernel := self._kernels.get(dtype)) is None:
            args = self._args_with(like_matrix=np.empty((0, 0), dtype))
            kernel = self._kernels[dtype] = FastCall(Kernel(_predict, args), arrays=3, integers=2)
        return kernel.for_duration(self._row_cost * table.rows)
