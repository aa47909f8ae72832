"""A fixed list of trees with the forms derived from it, each made when first needed."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from hornbeam.data.table import Dense, Table
from hornbeam.errors import HornbeamError
from hornbeam.model import walk
from hornbeam.model.flat import Flattener, Room
from hornbeam.model.forest import Tree
from hornbeam.model.ranks import Ranking
from hornbeam.model.requests import NANOSECONDS_WORTH_A_THREAD, request_for, run_rows, threads_for
from hornbeam.model.tiles import TiledTrees, can_tile
from hornbeam.runtime import Array, Kernel

SPARSE_SLOWDOWN = 6  # a step of the walk searches the row
FEWEST_TILED_ROWS = 16
TILING_OVERHEAD, TILING_A_NODE = 1e6, 150.0  # nanoseconds, like every cost here


def check_fit(needed: tuple[int, int], table: Table, outputs: int) -> None:
    """Kernels trust that trees stay within the columns and outputs that they are given."""
    if needed[0] > table.columns:
        raise HornbeamError(f"The trees read {needed[0]} columns, but the data has {table.columns}.")
    if needed[1] > outputs:
        raise HornbeamError(f"The trees have {needed[1]} outputs, but there are margins for {outputs}.")


class PreparedTrees:
    def __init__(self, trees: Sequence[Tree], scales: Sequence[float] | float) -> None:
        flattener = Flattener(Room.needed_by(trees))
        self.needs = flattener.fill(trees, scales)
        self.flat = flattener.filled()
        self._walk_cost = walk.NANOSECONDS_A_STEP * (
            2 + self.flat.extents["depth"].sum().item() / max(1, len(trees))
        )
        self._walks: dict[Any, Kernel] = {}
        self._walked, self._cost_of_tiling = 0.0, TILING_OVERHEAD + TILING_A_NODE * len(self.flat.steps)

    def add(self, table: Table, margins: Array, first: int, end: int, threads: int | None) -> None:
        """Add the trees from `first` up to `end` into contiguous `(outputs, rows)` float64 margins."""
        check_fit(self.needs, table, len(margins))
        if table.rows >= FEWEST_TILED_ROWS and first < end and self._tiles_repay(table, end - first):
            self._tiled.add(table, margins, first, end, threads)
        else:
            self._walk(table, margins, first, end, threads)

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking(self.flat)

    @cached_property
    def _tiled(self) -> TiledTrees:
        return TiledTrees(self.flat, self.ranking)

    def _tiles_repay(self, table: Table, trees: int) -> bool:
        """Walk until walking has cost as much as building the tiled form, which at worst doubles the time."""
        row_cost = self._row_cost(table, trees)
        if self._walked < self._cost_of_tiling:
            self._walked += table.rows * row_cost
            if self._walked < self._cost_of_tiling:
                return False
            if not can_tile(self.flat):
                self._cost_of_tiling = math.inf
                return False
        return row_cost > self.ranking.row_cost(table)

    def _row_cost(self, table: Table, trees: int) -> float:
        return self._walk_cost * trees * (1 if isinstance(table, Dense) else SPARSE_SLOWDOWN)

    def _walk(self, table: Table, margins: Array, first: int, end: int, threads: int | None) -> None:
        request, rows = request_for(table, margins, first, end), table.rows
        kind = type(table), table.values.dtype
        kernel = self._walks.get(kind) or self._walks.setdefault(kind, walk.walk_kernel(self.flat, table))
        row_cost = self._row_cost(table, end - first)
        if rows * row_cost < NANOSECONDS_WORTH_A_THREAD:
            kernel(id(request), 0, rows, 0)
        else:
            block_rows = walk.LANES * math.ceil(NANOSECONDS_WORTH_A_THREAD / 2 / walk.LANES / row_cost)
            run_rows(kernel, request, rows, block_rows, row_cost, threads_for(rows * row_cost, threads))
