"""Margins and leaves on a device. A thread takes a row through the trees in order, as the CPU adds them."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from hornbeam.cuda.launch import Launch, ThreadIndex, across_grid
from hornbeam.cuda.memory import Device, DeviceArray, DeviceMirrors, Program
from hornbeam.cuda.tables import Cells, Matrix, cell_at, cells_of
from hornbeam.data.table import Table
from hornbeam.inference.engines.walk import any_child
from hornbeam.inference.flat_forest import FlatForest
from hornbeam.inference.predictor import Predictor, Rounds, Snapshot
from hornbeam.inference.prepared import PreparedTrees, check_fit
from hornbeam.model.forest import Tree
from hornbeam.runtime import Array, Record, compiled


class Walk(Record):
    flat: FlatForest
    cells: Cells
    out: Any  # (outputs, rows) margins, or (rows, trees) leaves


@compiled
def child_for(flat: FlatForest, node: int, cells: Cells, row: int) -> int:
    step = flat.steps[node]
    return any_child(step, cell_at(cells, row, step.feature), flat.sets)


@compiled
def _leaf_for(job: Walk, tree: int, row: int) -> int:
    node: int = job.flat.extents[tree].root
    while job.flat.steps[node].left != node:
        node = child_for(job.flat, node, job.cells, row)
    return node


@compiled
def _add_trees(job: Walk, at: ThreadIndex, first: int, end: int) -> None:
    extents = job.flat.extents
    for row in across_grid(at, job.cells.table.rows):
        for tree in range(first, end):
            extent = extents[tree]
            place, size = (
                extent.first_value + _leaf_for(job, tree, row) - extent.root,
                extents[tree + 1].root - extent.root,
            )
            for lane in range(extent.width):
                job.out[extent.output + lane, row] += job.flat.values[place + lane * size]


@compiled
def _find_leaves(job: Walk, at: ThreadIndex, first: int, end: int) -> None:
    for row in across_grid(at, job.cells.table.rows):
        for tree in range(first, end):
            job.out[row, tree - first] = job.flat.origins[_leaf_for(job, tree, row)].node


ADD_TREES, FIND_LEAVES = Program((_add_trees,)), Program((_find_leaves,))


class DeviceTreeAdder:
    """Adds trees into the margins of one table, which stays on the device."""

    def __init__(self, table: Table | Matrix, margins: DeviceArray) -> None:
        self._table: Any = table
        self._margins, self._cells = margins, DeviceMirrors(margins.device)[cells_of(table)]

    def add(self, trees: Sequence[Tree], scales: Sequence[float]) -> None:
        if trees:
            prepared, margins = PreparedTrees(trees, scales), self._margins
            check_fit(prepared.needs, self._table, len(margins))
            walk = Launch(ADD_TREES, Walk(prepared.flat, self._cells, margins), DeviceMirrors(margins.device))
            walk.over(self._table.rows, 0, len(trees))


@cache
def mirrors_on(device: Device) -> Any:
    """For `Snapshot.derived`: the mirrors of a forest's forms last as long as the snapshot does."""
    return lambda snapshot: DeviceMirrors(device)


def select_trees(predictor: Predictor, table: Any, rounds: Rounds) -> tuple[Snapshot, int, int]:
    snapshot, first, end = predictor.select(table, rounds)
    check_fit(snapshot.prepared.needs, table, predictor.model.outputs)
    return snapshot, first, end


class DevicePredictor:
    """Like `Predictor`, with results on the host."""

    def __init__(self, predictor: Predictor, device: Device) -> None:
        self.predictor, self.device = predictor, device

    def _walk(
        self, program: Program, table: Table | Matrix, trees: tuple[Snapshot, int, int], out: DeviceArray
    ) -> Array:
        snapshot, first, end = trees
        flat = snapshot.derived(mirrors_on(self.device))[snapshot.prepared.flat]
        Launch(program, Walk(flat, cells_of(table), out), DeviceMirrors(self.device)).over(
            table.rows, first, end
        )
        return out.fetch()

    def margins(
        self, table: Table | Matrix, rounds: Rounds, base_margin: Array | None, threads: Any
    ) -> Array:
        trees = select_trees(self.predictor, table, rounds)
        start = self.device.put(self.predictor.starting_margins(table.rows, base_margin))
        return np.ascontiguousarray(self._walk(ADD_TREES, table, trees, start).T)

    def leaves(self, table: Table | Matrix, rounds: Rounds, threads: Any) -> Array:
        _, first, end = trees = select_trees(self.predictor, table, rounds)
        return self._walk(FIND_LEAVES, table, trees, self.device.empty((table.rows, end - first), np.int32))
