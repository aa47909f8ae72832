"""A fixed list of trees with the forms derived from it, each made when first needed."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hornbeam.data.table import Dense, Table
from hornbeam.errors import HornbeamError
from hornbeam.inference.call_args import NANOSECONDS_WORTH_A_THREAD, request_for, run_rows, threads_for
from hornbeam.inference.engines import walk
from hornbeam.inference.engines.few_rows import server
from hornbeam.inference.engines.threshold_bins import Ranking
from hornbeam.inference.engines.tiled import TiledTrees, can_tile
from hornbeam.inference.flat_forest import Flattener, Room
from hornbeam.model.forest import Tree
from hornbeam.runtime import Array, Kernel
from hornbeam.runtime.fastcall import FastCall
from hornbeam.system.once import once

SPARSE_SLOWDOWN = 6  # a step of the walk searches the row
MIN_TILED_ROWS = 24
TILING_OVERHEAD, TILING_PER_NODE = 1e6, 150.0  # nanoseconds, like every cost here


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
        mean_depth = self.flat.extents["depth"].sum().item() / max(1, len(trees))
        self._tree_cost = walk.NANOSECONDS_PER_NODE * (2 + mean_depth)
        self._walks: dict[Any, Kernel] = {}  # by kind of table
        self._servers: dict[Any, FastCall | None] = {}  # by dtype
        self._cost_of_tiling = TILING_OVERHEAD + TILING_PER_NODE * len(self.flat.steps)
        self._walked = 0.0

    @once
    def ranking(self) -> Ranking:
        return Ranking(self.flat)

    @once
    def _tiled(self) -> TiledTrees | None:
        return TiledTrees(self.flat, self.ranking) if can_tile(self.flat) else None

    def add(self, table: Table, margins: Array, first: int, end: int, threads: int | None) -> None:
        """Add the trees from `first` up to `end` into contiguous `(outputs, rows)` float64 margins."""
        check_fit(self.needs, table, len(margins))
        rows, kind = table.rows, (type(table), table.values.dtype)
        row_cost = self._tree_cost * (end - first) * (1 if kind[0] is Dense else SPARSE_SLOWDOWN)
        if rows >= MIN_TILED_ROWS and self._tiles_repay(table, row_cost) and self._tiled:
            self._tiled.add(table, margins, first, end, threads)
            return
        kernel = self._walks.get(kind) or self._walks.setdefault(kind, walk.walk_kernel(self.flat, table))
        request = request_for(table, margins, first, end)
        if rows * row_cost < NANOSECONDS_WORTH_A_THREAD:
            kernel(id(request), 0, rows, 0)
        else:
            block_rows = walk.WALKS_AT_ONCE * math.ceil(
                NANOSECONDS_WORTH_A_THREAD / 2 / walk.WALKS_AT_ONCE / row_cost
            )
            run_rows(kernel, request, rows, block_rows, row_cost, threads_for(rows * row_cost, threads))

    def server(self, dtype: np.dtype[Any]) -> FastCall | None:
        """For matrices of a float type, if the trees suit `serving`."""
        if dtype not in self._servers:
            self._servers[dtype] = server(self.flat, self.needs[0], dtype)
        return self._servers[dtype]

    def _tiles_repay(self, table: Table, row_cost: float) -> bool:
        """Walk until walking has cost as much as building the tiled form, which at worst doubles the time."""
        self._walked += table.rows * row_cost
        return self._walked > self._cost_of_tiling and row_cost > self.ranking.row_cost(table)
