"""Margins and leaves on a device. A thread takes a row through the trees in order, as the CPU adds them."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from hornbeam.cuda.launch import Launch, ThreadIndex, across_grid
from hornbeam.cuda.memory import Device, DeviceArray, DeviceMirrors, Program
from hornbeam.cuda.tables import DeviceTable, Matrix, cell_at, device_table
from hornbeam.data.table import Table
from hornbeam.inference.engines.walk import any_child
from hornbeam.inference.flat_forest import FlatForest, values_start
from hornbeam.inference.predictor import Predictor, Rounds
from hornbeam.inference.prepared import PreparedTrees, check_fit
from hornbeam.model.forest import Tree
from hornbeam.runtime import Array, Record, compiled


class _DeviceWalkArgs(Record):
    """A forest, the rows to take through it, and their margins or leaves."""

    flat: FlatForest
    table: DeviceTable
    out: Any  # (outputs, rows) margins, or (rows, trees) leaves


@compiled
def child_for(flat: FlatForest, node: int, table: DeviceTable, row: int) -> int:
    """The flat node that a row goes to from `node`."""
    return any_child(flat.nodes[node], cell_at(table, row, flat.nodes[node].feature), flat.sets)


@compiled
def _leaf_for(args: _DeviceWalkArgs, tree: int, row: int) -> int:
    node: int = args.flat.extents[tree].root
    while args.flat.nodes[node].left != node:
        node = child_for(args.flat, node, args.table, row)
    return node


@compiled
def _add_trees(args: _DeviceWalkArgs, at: ThreadIndex, first: int, end: int) -> None:
    flat = args.flat
    for row in across_grid(at, args.table.cells.rows):
        for tree in range(first, end):
            extent = flat.extents[tree]
            leaf = _leaf_for(args, tree, row)
            for component in range(extent.width):
                value = flat.values[values_start(flat, tree, component) + leaf]
                args.out[extent.output + component, row] += value


@compiled
def _find_leaves(args: _DeviceWalkArgs, at: ThreadIndex, first: int, end: int) -> None:
    for row in across_grid(at, args.table.cells.rows):
        for tree in range(first, end):
            args.out[row, tree - first] = args.flat.origins[_leaf_for(args, tree, row)].node


ADD_TREES, FIND_LEAVES = Program((_add_trees,)), Program((_find_leaves,))


class DeviceTreeAdder:
    """Adds trees into the margins of one table, which stays on the device."""

    def __init__(self, table: Table | Matrix, margins: DeviceArray) -> None:
        self._rows, self._columns = table.rows, table.columns
        self._table = DeviceMirrors(margins.device)[device_table(table)]
        self._margins = margins

    def add(self, trees: Sequence[Tree], scales: Sequence[float]) -> None:
        if trees:
            prepared = PreparedTrees(trees, scales)
            check_fit(prepared.needs, self._columns, len(self._margins))
            args = _DeviceWalkArgs(prepared.flat, self._table, self._margins)
            Launch(ADD_TREES, args, DeviceMirrors(self._margins.device)).over(self._rows, 0, len(trees))


@cache
def mirrors_on(device: Device) -> Callable[[PreparedTrees], DeviceMirrors]:
    """For `PreparedTrees.derived`: the mirrors of a forest's forms last as long as those do."""
    return lambda prepared: DeviceMirrors(device)


class DevicePredictor:
    """Like `Predictor`, with results on the host."""

    def __init__(self, predictor: Predictor, device: Device) -> None:
        self.predictor, self.device = predictor, device

    def _walk(
        self, program: Program, table: Table | Matrix, trees: tuple[PreparedTrees, int, int], out: DeviceArray
    ) -> Array:
        prepared, first, end = trees
        flat = prepared.derived(mirrors_on(self.device))[prepared.flat]
        args = _DeviceWalkArgs(flat, device_table(table), out)
        Launch(program, args, DeviceMirrors(self.device)).over(table.rows, first, end)
        return out.fetch()

    def margins(
        self, table: Table | Matrix, rounds: Rounds, base_margin: Array | None, threads: int | None
    ) -> Array:
        trees = self.predictor.select(table, rounds)
        start = self.device.put(self.predictor.starting_margins(table.rows, base_margin))
        return np.ascontiguousarray(self._walk(ADD_TREES, table, trees, start).T)

    def leaves(self, table: Table | Matrix, rounds: Rounds, threads: int | None) -> Array:
        _, first, end = trees = self.predictor.select(table, rounds)
        return self._walk(FIND_LEAVES, table, trees, self.device.empty((table.rows, end - first), np.int32))
