"""A fixed list of trees with the forms derived from it, each made when first needed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hornbeam.data.table import Dense, Table
from hornbeam.errors import HornbeamError
from hornbeam.model import walk
from hornbeam.model.flat import Flattener, Room
from hornbeam.model.forest import Tree
from hornbeam.model.requests import NANOSECONDS_WORTH_A_THREAD, request_for, run_rows, threads_for
from hornbeam.runtime import Array, Kernel

SPARSE_SLOWDOWN = 6  # a step of the walk searches the row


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

    def add(self, table: Table, margins: Array, first: int, end: int, threads: int | None) -> None:
        """Add the trees from `first` up to `end` into contiguous `(outputs, rows)` float64 margins."""
        check_fit(self.needs, table, len(margins))
        request, rows = request_for(table, margins, first, end), table.rows
        kind = type(table), table.values.dtype
        kernel = self._walks.get(kind) or self._walks.setdefault(kind, walk.walk_kernel(self.flat, table))
        row_cost = self._walk_cost * (end - first) * (1 if kind[0] is Dense else SPARSE_SLOWDOWN)
        if rows * row_cost < NANOSECONDS_WORTH_A_THREAD:
            kernel(id(request), 0, rows, 0)
        else:
            block_rows = walk.LANES * int(np.ceil(NANOSECONDS_WORTH_A_THREAD / 2 / walk.LANES / row_cost))
            run_rows(kernel, request, rows, block_rows, row_cost, threads_for(rows * row_cost, threads))
