"""The two forms in which kernels read features. In both, NaN is missing and a category is its code."""

from typing import Self, TypeAlias

from hornbeam.runtime import Array, Record


class Dense(Record):
    values: Array  # flat, float32 or float64
    rows: int
    columns: int
    row_stride: int  # the cell (row, column) is values[row * row_stride + column * column_stride]
    column_stride: int

    @classmethod
    def of(cls, matrix: Array) -> Self:
        """A view of a float matrix that is contiguous by rows or by columns."""
        rows, columns = matrix.shape
        if not matrix.flags.c_contiguous:
            assert matrix.flags.f_contiguous
            return cls(matrix.T.ravel(), rows, columns, 1, rows)
        # A frozen class's constructor would be a tenth of the time that predicting one row takes.
        table = object.__new__(cls)
        table.__dict__.update(
            values=matrix.ravel(), rows=rows, columns=columns, row_stride=columns, column_stride=1
        )
        return table

    @property
    def matrix(self) -> Array:
        if self.column_stride == 1 and self.row_stride == self.columns:
            return self.values.reshape(self.rows, self.columns)
        return self.values.reshape(self.columns, self.rows).T


class Sparse(Record):
    """Compressed rows. Within a row, columns ascend and none repeats."""

    values: Array  # float32 or float64
    column_of: Array  # int32, one for each value
    row_starts: Array  # (rows + 1,) int64
    rows: int
    columns: int
    absent: float  # what a cell that is not stored holds: 0.0 or NaN


Table: TypeAlias = Dense | Sparse
