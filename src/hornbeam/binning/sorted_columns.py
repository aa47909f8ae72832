"""A table's stored values, read column by column."""

import math
from collections.abc import Callable
from itertools import pairwise
from queue import SimpleQueue
from typing import TypeVar

import numpy as np

from hornbeam.data.table import Dense, Table
from hornbeam.runtime import Array, Kernel, Record, compiled
from hornbeam.runtime.team import Team

Result = TypeVar("Result")

MIN_CHUNK_CELLS, MAX_CHUNK_CELLS = 2**17, 2**22
TILE_ROWS = 256


class Sorted(Record):
    """Some neighbouring columns, each in ascending order with NaN last. A value of no weight is made 0."""

    first: int
    values: Array
    weights: Array  # int64 for each value, or empty if all are 1
    starts: Array
    rows: int
    total_weight: int
    absent: float


class Transposition(Record):
    table: Dense
    out: Array  # (columns, rows)


@compiled
def _transpose(job: Transposition, first_column: int) -> None:
    table = job.table
    for tile in range(0, table.rows, TILE_ROWS):
        for column in range(len(job.out)):
            out, start = job.out[column], (first_column + column) * table.column_stride
            for row in range(tile, min(tile + TILE_ROWS, table.rows)):
                out[row] = table.values[start + row * table.row_stride]


class SortedColumns:
    """Sparse tables are turned into compressed columns once; dense ones are copied a chunk at a time."""

    def __init__(self, table: Table) -> None:
        self.table, self.rows, self.columns = table, table.rows, table.columns
        if isinstance(table, Dense):
            self.absent, self.row_of = math.nan, np.empty(0, np.int32)
            self.starts = np.arange(table.columns + 1) * table.rows
        else:
            from scipy.sparse import csr_array

            shape = (table.rows, table.columns)
            by_column = csr_array((table.values, table.column_of, table.row_starts), shape=shape).tocsc()
            self.absent, self.starts = table.absent, by_column.indptr.astype(np.int64)
            self.values, self.row_of = by_column.data, by_column.indices.astype(np.int32, copy=False)

    def chunks(self, threads: int) -> list[slice]:
        """Runs of columns that bound the memory of a sort and keep the threads busy."""
        cells = int(self.starts[-1])
        size = min(max(cells // (4 * threads), MIN_CHUNK_CELLS), MAX_CHUNK_CELLS)
        bounds = sorted(
            {0, self.columns, *np.searchsorted(self.starts, np.arange(size, cells, size)).tolist()}
        )
        return [slice(first, end) for first, end in pairwise(bounds)]

    def _order(self, column: Array) -> Array:
        missing = np.isnan(column)
        if not missing.any():
            return column.argsort()
        present = np.flatnonzero(~missing)  # NumPy's vectorised argsort gives up on NaN
        return np.concatenate([present[column[present].argsort()], np.flatnonzero(missing)])

    def map_sorted(self, use: Callable[[Sorted], Result], weights: Array | None, team: Team) -> list[Result]:
        """`use` of each chunk of columns, sorted, on any thread."""
        chunks, total_weight = self.chunks(team.size), self.rows if weights is None else int(weights.sum())
        cells = max(self.starts[chunk.stop] - self.starts[chunk.start] for chunk in chunks)
        # Allocated here, in one piece: memory that another thread allocates tends to stay with the process.
        idle: SimpleQueue[Array] = SimpleQueue()
        for room in np.empty((min(team.size, len(chunks)), cells), self.table.values.dtype):
            idle.put(room)

        def sort_and_use(chunk: slice) -> Result:
            room = idle.get()
            try:
                columns = self._sorted(chunk, weights, room)
                return use(Sorted(chunk.start, *columns, self.rows, total_weight, self.absent))
            finally:
                idle.put(room)

        return team.map(sort_and_use, chunks)

    def _sorted(self, chunk: slice, weights: Array | None, room: Array) -> tuple[Array, Array, Array]:
        offset, dense = self.starts[chunk.start], isinstance(self.table, Dense)
        starts = self.starts[chunk.start : chunk.stop + 1] - offset
        values, sorted_weights = room[: starts[-1]], np.empty(0 if weights is None else starts[-1], np.int64)
        if isinstance(self.table, Dense):
            Kernel(_transpose, Transposition(self.table, values.reshape(-1, self.rows)))(chunk.start)
        else:
            values[:] = self.values[offset : offset + len(values)]
        has_zeros = weights is not None and not weights.all()
        for first, end in pairwise(starts.tolist()):
            column = values[first:end]
            if weights is None:
                column.sort()
            else:
                own = weights if dense else weights[self.row_of[offset + first : offset + end]]
                if has_zeros:
                    column[(own == 0) & (column == column)] = 0
                order = self._order(column)
                column[:], sorted_weights[first:end] = column[order], own[order]
        return values, sorted_weights, starts
