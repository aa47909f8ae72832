"""SciPy's sparse matrices, which are never made dense."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.data.readers.numbers import as_floats
from hornbeam.data.schema import Schema
from hornbeam.data.table import Sparse, Table
from hornbeam.errors import HornbeamError
from hornbeam.runtime import Array


def is_sparse(data: Any) -> bool:
    """Whether the data is one of SciPy's sparse matrices, found without importing SciPy."""
    return any(ancestor.__module__.startswith("scipy.sparse") for ancestor in type(data).__mro__)


def read_sparse(matrix: Any, *, copy: bool = False) -> Sparse:
    """The table of a sparse matrix, which is left as it is. Repeated cells are summed, as in SciPy."""
    from scipy.sparse import csr_array

    _check_structure(matrix)
    if matrix.format != "csr":
        matrix = matrix.tocsr()
        copy = False
        _check_structure(matrix)
    # A new object, because SciPy caches whether a matrix is in order, and the caller may have changed it.
    rows = csr_array((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
    if not rows.has_canonical_format:
        rows = rows.copy()
        copy = False
        rows.sum_duplicates()
    return Sparse(
        values=as_floats(rows.data, copy=copy),
        column_of=rows.indices.astype(np.int32, order="C", copy=copy),
        row_starts=rows.indptr.astype(np.int64, order="C", copy=copy),
        rows=int(rows.shape[0]),
        columns=int(rows.shape[1]),
        absent=0.0,
    )


def to_scipy(table: Sparse) -> Any:
    from scipy.sparse import csr_matrix

    return csr_matrix((table.values, table.column_of, table.row_starts), shape=(table.rows, table.columns))


def with_absent(table: Table, sparse_absent: str, missing: float) -> Table:
    """The table with absent cells given their meaning. Zeros are missing if zero is the missing marker."""
    if not isinstance(table, Sparse):
        return table
    absent = math.nan if sparse_absent == "missing" or missing == 0 else 0.0
    return table if math.isnan(absent) == math.isnan(table.absent) else replace(table, absent=absent)


def with_sparse_absent(table: Table, schema: Schema, sparse_absent: str) -> tuple[Table, Schema]:
    """Apply the training parameter to data that has already been read. Nothing is copied."""
    if schema.sparse_absent != sparse_absent:
        schema = replace(schema, sparse_absent=sparse_absent)
    return with_absent(table, sparse_absent, schema.missing), schema


def _check_structure(matrix: Any) -> None:
    """Refuse a damaged matrix before SciPy converts it, since SciPy trusts the indices."""
    rows, columns = matrix.shape
    if matrix.format == "csr":
        _check_compressed(matrix, rows, columns, "column")
    elif matrix.format == "csc":
        _check_compressed(matrix, columns, rows, "row")
    elif matrix.format == "bsr":
        _check_compressed(matrix, rows // matrix.blocksize[0], columns // matrix.blocksize[1], "block")
    elif matrix.format == "coo":
        if not len(matrix.row) == len(matrix.col) == len(matrix.data):
            raise HornbeamError("The sparse matrix is damaged: its row, col and data differ in length.")
        _check_indices(matrix.row, rows, "row")
        _check_indices(matrix.col, columns, "column")
    elif matrix.format == "lil" and list(map(len, matrix.rows)) != list(map(len, matrix.data)):
        raise HornbeamError("The sparse matrix is damaged: its rows and data differ in length.")


def _check_compressed(matrix: Any, lines: int, size: int, axis: str) -> None:
    starts, stored = matrix.indptr, len(matrix.data)
    if (
        starts.shape != (lines + 1,)
        or starts[0] != 0
        or matrix.indices.shape != (stored,)
        or starts[-1] > stored
        or (starts[1:] < starts[:-1]).any()
    ):
        raise HornbeamError("The sparse matrix is damaged: its indptr, indices and data do not fit together.")
    _check_indices(matrix.indices[: starts[-1]], size, axis)


def _check_indices(indices: Array, size: int, axis: str) -> None:
    if not len(indices):
        return
    for index in (indices.min(), indices.max()):
        if not 0 <= index < size:
            raise HornbeamError(f"The sparse matrix has the {axis} index {index}, but only {size} {axis}s.")
