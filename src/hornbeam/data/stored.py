"""A table's stored values, read column by column."""

import math
from itertools import pairwise

import numpy as np

from hornbeam.data.table import Dense, Table
from hornbeam.runtime import Array, Kernel, Record, compiled

FEWEST_CHUNK_CELLS, MOST_CHUNK_CELLS = 2**17, 2**22
TILE_ROWS = 256


class Transposition(Record):
    table: Dense
    out: Array  # (columns, rows)


@compiled
def _transpose(job: Transposition, first_column: int) -> None:
    table = job.table
    for tile in range(0, table.rows, TILE_ROWS):
        for column in range(len(job.out)):
            out, start = job.out[column], (first_column + column) * table.column_step
            for row in range(tile, min(tile + TILE_ROWS, table.rows)):
                out[row] = table.values[start + row * table.row_step]


class StoredColumns:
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
        size = min(max(cells // (4 * threads), FEWEST_CHUNK_CELLS), MOST_CHUNK_CELLS)
        bounds = sorted(
            {0, self.columns, *np.searchsorted(self.starts, np.arange(size, cells, size)).tolist()}
        )
        return [slice(first, end) for first, end in pairwise(bounds)]

    def _copy(self, chunk: slice) -> tuple[Array, Array]:
        starts = self.starts[chunk.start : chunk.stop + 1]
        if not isinstance(self.table, Dense):
            return self.values[starts[0] : starts[-1]].copy(), starts - starts[0]
        out = np.empty((chunk.stop - chunk.start, self.rows), self.table.values.dtype)
        Kernel(_transpose, Transposition(self.table, out))(chunk.start)
        return out.reshape(-1), starts - starts[0]

    def sorted_with_rows(self, chunk: slice) -> tuple[Array, Array, Array]:
        """Each column's values, ascending with NaN last, where columns start, and each value's row."""
        values, starts = self._copy(chunk)
        rows, offset = np.empty(len(values), np.int32), self.starts[chunk.start]
        for first, end in pairwise(starts.tolist()):
            column = values[first:end]
            missing = np.isnan(column)
            if missing.any():  # NumPy's vectorised argsort gives up on NaN
                present = np.flatnonzero(~missing)
                order = np.concatenate([present[column[present].argsort()], np.flatnonzero(missing)])
            else:
                order = column.argsort()
            column[:] = column[order]
            rows[first:end] = order if isinstance(self.table, Dense) else self.row_of[offset + first :][order]
        return values, starts, rows

    def sorted(self, chunk: slice, weights: Array | None) -> tuple[Array, Array, Array | None]:
        """As `sorted_with_rows`, with each value's weight in place of its row."""
        if weights is not None:
            values, starts, rows = self.sorted_with_rows(chunk)
            return values, starts, weights[rows]
        values, starts = self._copy(chunk)
        if isinstance(self.table, Dense):
            values.reshape(-1, self.rows).sort(axis=1)
        else:
            for first, end in pairwise(starts.tolist()):
                values[first:end].sort()
        return values, starts, None
