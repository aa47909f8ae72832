"""Prediction for many rows, a tile of ranks at a time.

Near a tree's root it is quicker to test every split on the whole tile, a byte a row, than to follow each
row. Below that, where a level has too many splits, rows hop down in interleaved groups.
"""

import math
from typing import Any

import numpy as np

from hornbeam.data.table import Table
from hornbeam.inference.call_args import (
    END_TREE,
    FIRST_TREE,
    RANKER,
    RANKS,
    RESULT,
    request_for,
    run_rows,
    threads_for,
)
from hornbeam.inference.engines.threshold_bins import HIGHEST, TILE, Ranking
from hornbeam.inference.flat_forest import FlatForest, has_categories, in_set
from hornbeam.runtime import Array, Const, Kernel, Record, compiled, invoke, machine, select, simd

SPLITS_WORTH_A_HOP = 40
LEAVES_AT_ONCE = 8
NODES_IN_CACHE = 2048  # trees meet the tiles of a block in batches of about this size
BLOCK_BYTES, BLOCK_TILES = 2**17, 16
EVERY_BYTE, TILE_WORDS = 0x01010101, TILE // 4

TEST = np.dtype([("offset", np.int32), ("bound", np.uint32), ("node", np.uint32), ("right", np.uint32)])
HOP = np.dtype([("offset", np.int32), ("jump", np.int32)])  # the child is (jump + rank) >> 8
SET_HOP = np.dtype([(name, np.int32) for name in ("offset", "left", "first_bit", "limit")])


class Tiled(Record):
    flat: FlatForest
    tests: Array  # TEST: the splits near each root, in order
    test_starts: Array  # (trees + 1,)
    hops: Array  # (nodes,) HOP or SET_HOP
    hop_counts: Array  # (trees,) the levels below the tests
    like_ranks: Array
    like_margins: Array
    test: Any
    hop: Any
    group: Const  # rows that hop together: as many as stay in registers


@compiled
def _in_every_lane(word: int) -> Any:
    # Repeating four bytes is a plain load; repeating one takes a shuffle as well.
    return simd.reinterpret(simd.splat(np.int32(word), TILE_WORDS), np.int8)


@compiled
def _test(tests: Array, tile: Array) -> Any:
    nodes = simd.splat(np.int8(0), TILE)
    for test in tests:
        goes_left = simd.convert(simd.load(tile, test.offset, TILE) < _in_every_lane(test.bound), np.int8)
        nodes = select(nodes == _in_every_lane(test.node), _in_every_lane(test.right) - goes_left, nodes)
    return simd.reinterpret(nodes, np.uint8)


@compiled
def _no_test(tests: Array, tile: Array) -> Any:
    return simd.splat(np.uint8(0), TILE)


@compiled
def _hop(lane: int, nodes: Array, hops: Array, ranks: Array, sets: Array) -> None:
    hop = hops[nodes[lane]]
    # The mask changes nothing, but lets a 32-bit addition read the jump straight from memory.
    nodes[lane] = ((hop.jump + ranks[hop.offset + lane]) & 0xFFFFFFFF) >> 8


@compiled
def _set_hop(lane: int, nodes: Array, hops: Array, ranks: Array, sets: Array) -> None:
    hop = hops[nodes[lane]]
    nodes[lane] = hop.left + in_set(sets, hop.first_bit, hop.limit, ranks[hop.offset + lane])


@compiled
def _copy(lane: int, target: Array, source: Array) -> None:
    target[lane] = source[lane]


@compiled
def _hop_down(job: Tiled, tree: int, tile: Array, leaves: Array, count: int) -> None:
    hops, levels = job.hops[job.flat.extents[tree].root :], job.hop_counts[tree]
    nodes = machine.on_stack(np.int64, job.group)
    for start in range(0, count, job.group):
        row = min(start, TILE - job.group)  # rows that hop twice stay at their leaves
        machine.unrolled(_copy, job.group, job.group, (nodes, leaves[row:]))
        for _ in range(levels):
            machine.unrolled(job.hop, job.group, job.group, (nodes, hops, tile[row:], job.flat.sets))
        machine.unrolled(_copy, job.group, job.group, (leaves[row:], nodes))


@compiled
def _add_leaves(values: Array, leaves: Array, margins: Array, count: int) -> None:
    row = 0
    while row + LEAVES_AT_ONCE <= count:
        simd.store(
            margins,
            row,
            simd.load(margins, row, LEAVES_AT_ONCE) + simd.gather(values, leaves, row, 1, LEAVES_AT_ONCE),
        )
        row += LEAVES_AT_ONCE
    while row < count:
        margins[row] += values[leaves[row]]
        row += 1


@compiled
def _add_tree(
    job: Tiled, tree: int, tile: Array, margins: Array, row: int, count: int, leaves: Array
) -> None:
    nodes = job.test(job.tests[job.test_starts[tree] : job.test_starts[tree + 1]], tile)
    simd.store(leaves, 0, simd.convert(nodes, np.uint32))
    if job.hop_counts[tree]:
        _hop_down(job, tree, tile, leaves, count)
    extent = job.flat.extents[tree]
    size = job.flat.extents[tree + 1].root - extent.root
    for lane in range(extent.width):
        values = job.flat.values[extent.first_value + lane * size :]
        _add_leaves(values, leaves, margins[extent.output + lane][row:], count)


@compiled
def _read_ahead(job: Tiled, first_node: int, end_node: int, tile: int) -> None:
    """Hops land anywhere in a tree, so with each tile fetch a part of what follows this batch."""
    part = (end_node - first_node) // BLOCK_TILES + 1
    for node in range(end_node + tile * part, end_node + (tile + 1) * part, 8):
        machine.prefetch(job.hops, node)
        machine.prefetch(job.flat.values, node)


@compiled
def _add_block(job: Tiled, request_id: int, first_row: int, end_row: int, thread: int) -> None:
    request, extents = machine.borrow(request_id, np.int64), job.flat.extents
    invoke(request[RANKER], request_id, first_row, end_row, thread)
    tiles = machine.borrow(request[RANKS], job.like_ranks)[thread]
    margins, leaves = machine.borrow(request[RESULT], job.like_margins), machine.on_stack(np.uint32, TILE)
    first = end = request[FIRST_TREE]
    while first < request[END_TREE]:
        while end < request[END_TREE] and extents[end].root - extents[first].root < NODES_IN_CACHE:
            end += 1
        for tile in range((end_row - first_row + TILE - 1) // TILE):
            row = first_row + tile * TILE
            if job.hop_counts[first]:
                _read_ahead(job, extents[first].root, extents[end].root, tile)
            for tree in range(first, end):
                _add_tree(job, tree, tiles[tile], margins, row, min(TILE, end_row - row), leaves)
        first = end


def can_tile(flat: FlatForest) -> bool:
    """Whether every position fits the bits that hops have for it, and a table by column is small."""
    largest_tree = np.diff(flat.extents["root"]).max(initial=0)
    last_column = flat.steps["feature"].max(initial=0)
    return bool(
        largest_tree < 2**23 and last_column < 2**24 and max(len(flat.steps), 8 * len(flat.sets)) < 2**28
    )


def _tested_levels(tree_of: Array, level: Array, left: Array, depths: Array) -> Array:
    """For each tree, how many levels have few enough splits, with children whose numbers fit a byte."""
    starts = np.flatnonzero(np.diff(tree_of, prepend=-1) | np.diff(level, prepend=-1))
    sizes = np.diff(starts, append=len(level))
    crowded = starts[(sizes > SPLITS_WORTH_A_HOP) | (left[starts] + 2 * sizes > 256)]
    levels = depths.copy()
    np.minimum.at(levels, tree_of[crowded], level[crowded])
    return levels


class TiledTrees:
    def __init__(self, flat: FlatForest, ranking: Ranking) -> None:
        roots, depths, splits = flat.extents["root"], flat.extents["depth"][:-1], ranking.splits
        tree_of = np.repeat(np.arange(len(depths)), np.diff(roots))
        left = flat.steps["left"] - roots[tree_of]
        offsets, cuts = np.zeros(len(left), np.int32), np.full(len(left), HIGHEST, np.int32)
        offsets[splits], cuts[splits] = ranking.slots * TILE, ranking.cuts
        level = flat.origins["level"][splits]
        if has_categories(flat):
            levels, hops, ways = (
                np.zeros_like(depths),
                _set_hops(flat, offsets, cuts, left),
                (_no_test, _set_hop, 8),
            )
        else:
            levels, ways = _tested_levels(tree_of[splits], level, left[splits], depths), (_test, _hop, 10)
            hops = _table(HOP, offsets, (left << 8) + 255 - cuts)
        tested = splits[level < levels[tree_of[splits]]]
        as_bytes = ((cuts[tested] + 1) & 255, tested - roots[tree_of[tested]], left[tested] + 1)
        tests = _table(TEST, offsets[tested], *(each.astype(np.uint32) * EVERY_BYTE for each in as_bytes))
        starts, like_margins = np.searchsorted(tested, roots), np.empty((0, 0))
        job = Tiled(flat, tests, starts, hops, depths - levels, ranking.like_ranks, like_margins, *ways)
        self._kernel, self._ranking = Kernel(_add_block, job), ranking
        self._tree_cost = 0.4 + (0.015 * len(tests) + 0.5 * job.hop_counts.sum().item()) / max(1, len(depths))

    def add(self, table: Table, margins: Array, first: int, end: int, requested_threads: int | None) -> None:
        ranking, rows = self._ranking, table.rows
        row_cost = self._tree_cost * (end - first) + ranking.row_cost(table)
        threads = threads_for(rows * row_cost, requested_threads)
        tile_bytes = ranking.tile_size * ranking.like_ranks.itemsize
        tiles = min(
            BLOCK_TILES, math.ceil(BLOCK_BYTES / tile_bytes), math.ceil(rows / TILE / (4 * threads - 3))
        )
        request = request_for(table, margins, first, end)
        _ranks = ranking.equip(request, table, threads, tiles)
        run_rows(self._kernel, request, rows, tiles * TILE, row_cost, threads)


def _set_hops(flat: FlatForest, offsets: Array, cuts: Array, left: Array) -> Array:
    """Every node as a set: numeric splits and leaves point into the ramp that all sets start with."""
    limits = flat.steps["limit"]
    first_bits = np.where(limits, flat.steps["first_bit"], 255 - cuts)
    return _table(SET_HOP, offsets, left, first_bits, np.where(limits, limits, HIGHEST))


def _table(dtype: np.dtype[Any], *fields: Array) -> Array:
    return np.rec.fromarrays(fields, dtype).view(dtype, np.ndarray)
