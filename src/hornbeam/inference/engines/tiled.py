"""Prediction for many rows, a tile of threshold bins at a time.

Near a tree's root it is quicker to test every split on the whole tile, a byte a row, than to follow each
row. Below that, where a depth has too many splits, rows hop down in interleaved groups.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.data.table import Table
from hornbeam.inference.call_args import CALL, CallArgs, run_rows, threads_for
from hornbeam.inference.engines.threshold_bins import HIGHEST, TILE, ThresholdBins
from hornbeam.inference.flat_forest import FlatForest, has_categories, in_set, values_start
from hornbeam.runtime import Array, Const, Kernel, Record, compiled, invoke, machine, select, simd

SPLITS_WORTH_A_HOP = 40
LEAVES_AT_ONCE = 8
NODES_IN_CACHE = 2048  # trees meet the tiles of a block in batches of about this size
BLOCK_BYTES, BLOCK_TILES = 2**17, 16
EVERY_BYTE, TILE_WORDS = 0x01010101, TILE // 4

TEST = np.dtype([("offset", np.int32), ("bound", np.uint32), ("node", np.uint32), ("right", np.uint32)])
HOP = np.dtype([("offset", np.int32), ("jump", np.int32)])  # the child is (jump + bin) >> 8
SET_HOP = np.dtype([(name, np.int32) for name in ("offset", "left", "first_bit", "limit")])


class _TiledArgs(Record):
    """A forest in the tiled form: tests for the splits near each root, and hops for those below."""

    flat: FlatForest
    tests: Array  # TEST: the splits near each root, in order
    test_starts: Array  # (trees + 1,)
    hops: Array  # (nodes,) HOP or SET_HOP
    hop_counts: Array  # (trees,) the depth that is left below the tests
    like_call: Array
    like_tiles: Array
    like_margins: Array
    test: Callable[..., Any]
    hop: Callable[..., None]
    group: Const  # rows that hop together: as many as stay in registers


@compiled
def _in_every_lane(word: int) -> Any:
    # Repeating four bytes is a plain load; repeating one takes a shuffle as well.
    return simd.reinterpret(simd.splat(np.int32(word), TILE_WORDS), np.int8)


@compiled
def _test(tests: Array, tile: Array) -> Any:
    """The node that each row of a tile has reached after a tree's tests."""
    nodes = simd.splat(np.int8(0), TILE)
    for test in tests:
        goes_left = simd.convert(simd.load(tile, test.offset, TILE) < _in_every_lane(test.bound), np.int8)
        nodes = select(nodes == _in_every_lane(test.node), _in_every_lane(test.right) - goes_left, nodes)
    return simd.reinterpret(nodes, np.uint8)


@compiled
def _no_test(tests: Array, tile: Array) -> Any:
    return simd.splat(np.uint8(0), TILE)


@compiled
def _hop(lane: int, nodes: Array, hops: Array, bins: Array, sets: Array) -> None:
    hop = hops[nodes[lane]]
    # The mask changes nothing, but lets a 32-bit addition read the jump straight from memory.
    nodes[lane] = ((hop.jump + bins[hop.offset + lane]) & 0xFFFFFFFF) >> 8


@compiled
def _set_hop(lane: int, nodes: Array, hops: Array, bins: Array, sets: Array) -> None:
    hop = hops[nodes[lane]]
    nodes[lane] = hop.left + in_set(sets, hop.first_bit, hop.limit, bins[hop.offset + lane])


@compiled
def _copy(lane: int, target: Array, source: Array) -> None:
    target[lane] = source[lane]


@compiled
def _hop_down(args: _TiledArgs, tree: int, tile: Array, leaves: Array, count: int) -> None:
    hops, depth = args.hops[args.flat.extents[tree].root :], args.hop_counts[tree]
    nodes = machine.on_stack(np.int64, args.group)
    for start in range(0, count, args.group):
        row = min(start, TILE - args.group)  # rows that hop twice stay at their leaves
        machine.unrolled(_copy, args.group, args.group, (nodes, leaves[row:]))
        for _ in range(depth):
            machine.unrolled(args.hop, args.group, args.group, (nodes, hops, tile[row:], args.flat.sets))
        machine.unrolled(_copy, args.group, args.group, (leaves[row:], nodes))


@compiled
def _add_leaves(values: Array, leaves: Array, margins: Array, count: int) -> None:
    row = 0
    while row + LEAVES_AT_ONCE <= count:
        added = simd.gather(values, leaves, row, 1, LEAVES_AT_ONCE)
        simd.store(margins, row, simd.load(margins, row, LEAVES_AT_ONCE) + added)
        row += LEAVES_AT_ONCE
    while row < count:
        margins[row] += values[leaves[row]]
        row += 1


@compiled
def _add_tree(
    args: _TiledArgs, tree: int, tile: Array, margins: Array, row: int, count: int, leaves: Array
) -> None:
    nodes = args.test(args.tests[args.test_starts[tree] : args.test_starts[tree + 1]], tile)
    simd.store(leaves, 0, simd.convert(nodes, np.uint32))
    if args.hop_counts[tree]:
        _hop_down(args, tree, tile, leaves, count)
    extent = args.flat.extents[tree]
    for component in range(extent.width):
        values = args.flat.values[values_start(args.flat, tree, component) + extent.root :]
        _add_leaves(values, leaves, margins[extent.output + component][row:], count)


@compiled
def _read_ahead(args: _TiledArgs, first_node: int, end_node: int, tile: int) -> None:
    """Hops land anywhere in a tree, so with each tile fetch a part of what follows this batch."""
    part = (end_node - first_node) // BLOCK_TILES + 1
    for node in range(end_node + tile * part, end_node + (tile + 1) * part, 8):
        machine.prefetch(args.hops, node)
        machine.prefetch(args.flat.values, node)


@compiled
def _add_block(args: _TiledArgs, call_id: int, first_row: int, end_row: int, thread: int) -> None:
    call = machine.borrow(call_id, args.like_call)[0]
    invoke(call.bin_block, call_id, first_row, end_row, thread)
    tiles = machine.borrow(call.tiles, args.like_tiles)[thread]
    margins = machine.borrow(call.result, args.like_margins)
    leaves = machine.on_stack(np.uint32, TILE)
    extents = args.flat.extents
    first = end = call.first_tree
    while first < call.end_tree:
        while end < call.end_tree and extents[end].root - extents[first].root < NODES_IN_CACHE:
            end += 1
        for tile in range((end_row - first_row + TILE - 1) // TILE):
            row = first_row + tile * TILE
            if args.hop_counts[first]:
                _read_ahead(args, extents[first].root, extents[end].root, tile)
            for tree in range(first, end):
                _add_tree(args, tree, tiles[tile], margins, row, min(TILE, end_row - row), leaves)
        first = end


def can_tile(flat: FlatForest) -> bool:
    """Whether every position fits the bits that hops have for it, and a table by column is small."""
    largest_tree = np.diff(flat.extents["root"]).max(initial=0)
    last_column = flat.nodes["feature"].max(initial=0)
    return bool(
        largest_tree < 2**23 and last_column < 2**24 and max(len(flat.nodes), 8 * len(flat.sets)) < 2**28
    )


def _tested_depths(tree_of: Array, depth_of: Array, left: Array, tree_depths: Array) -> Array:
    """For each tree, down to what depth it has few enough splits, with children whose numbers fit a byte."""
    starts = np.flatnonzero(np.diff(tree_of, prepend=-1) | np.diff(depth_of, prepend=-1))
    sizes = np.diff(starts, append=len(depth_of))
    crowded = starts[(sizes > SPLITS_WORTH_A_HOP) | (left[starts] + 2 * sizes > 256)]
    tested = tree_depths.copy()
    np.minimum.at(tested, tree_of[crowded], depth_of[crowded])
    return tested


class TiledTrees:
    """A forest as tests and hops over its threshold bins."""

    def __init__(self, flat: FlatForest, bins: ThresholdBins) -> None:
        roots, depths = flat.extents["root"], flat.extents["depth"][:-1]
        tree_of = np.repeat(np.arange(len(depths)), np.diff(roots))
        left = flat.nodes["left"] - roots[tree_of]
        splits = bins.splits
        offsets, cuts = np.zeros(len(left), np.int32), np.full(len(left), HIGHEST, np.int32)
        offsets[splits], cuts[splits] = bins.offsets, bins.cuts
        depth_of = flat.origins["depth"][splits]
        if has_sets := has_categories(flat):
            tested_depths = np.zeros_like(depths)
            hops = _set_hops(flat, offsets, cuts, left)
        else:
            tested_depths = _tested_depths(tree_of[splits], depth_of, left[splits], depths)
            hops = _table(HOP, offsets, (left << 8) + 255 - cuts)
        tested = splits[depth_of < tested_depths[tree_of[splits]]]
        as_bytes = ((cuts[tested] + 1) & 255, tested - roots[tree_of[tested]], left[tested] + 1)
        args = _TiledArgs(
            flat=flat,
            tests=_table(TEST, offsets[tested], *(each.astype(np.uint32) * EVERY_BYTE for each in as_bytes)),
            test_starts=np.searchsorted(tested, roots),
            hops=hops,
            hop_counts=depths - tested_depths,
            like_call=np.empty(0, CALL),
            like_tiles=bins.like_tiles,
            like_margins=np.empty((0, 0)),
            test=_no_test if has_sets else _test,
            hop=_set_hop if has_sets else _hop,
            group=8 if has_sets else 10,
        )
        self._kernel = Kernel(_add_block, args)
        self._bins = bins
        self._tree_cost = 0.4 + (0.015 * len(tested) + 0.5 * int(args.hop_counts.sum())) / max(1, len(depths))

    def run(self, call: CallArgs, table: Table, trees: int, requested_threads: int | None) -> None:
        """Add a call's leaves, of so many `trees`, to its margins."""
        bins, rows = self._bins, table.rows
        row_cost = self._tree_cost * trees + bins.row_cost(table)
        threads = threads_for(rows * row_cost, requested_threads)
        in_cache = math.ceil(BLOCK_BYTES / (bins.tile_size * bins.like_tiles.itemsize))
        tiles = min(BLOCK_TILES, in_cache, math.ceil(rows / TILE / (4 * threads - 3)))
        bins.lend_to(call, table, threads, tiles)
        run_rows(self._kernel, call, range(0, rows, tiles * TILE), row_cost, threads)


def _set_hops(flat: FlatForest, offsets: Array, cuts: Array, left: Array) -> Array:
    """Every node as a set: numeric splits and leaves point into the ramp that all sets start with."""
    limits = flat.nodes["limit"]
    first_bits = np.where(limits, flat.nodes["first_bit"], 255 - cuts)
    return _table(SET_HOP, offsets, left, first_bits, np.where(limits, limits, HIGHEST))


def _table(dtype: np.dtype, *fields: Array) -> Array:
    """A structured array from its fields."""
    return np.rec.fromarrays(fields, dtype).view(dtype, np.ndarray)
