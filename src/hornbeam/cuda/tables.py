"""Features on a device: taking them from other libraries, and reading a cell."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hornbeam.cuda.memory import Device, DeviceArray
from hornbeam.data.readers.conform import column_order
from hornbeam.data.readers.containers import check_shape
from hornbeam.data.readers.floats import check_codes, float_type, marked_cells
from hornbeam.data.schema import Schema
from hornbeam.data.table import Dense, Sparse, Table
from hornbeam.runtime import Record, compiled
from hornbeam.runtime.bisection import count_up_to


@dataclass(frozen=True)
class Matrix:
    """Floats on a device, row by row, with NaN for missing."""

    values: DeviceArray

    @classmethod
    def of(cls, data: Any, device: Device, *, copy: bool) -> Self:
        with device.in_use():
            array = device.adopt(data)
            check_shape(array.shape)
            return cls(device.wrap(array.astype(float_type(array), order="C", copy=copy)))

    @property
    def rows(self) -> int:
        return self.values.shape[0]

    @property
    def columns(self) -> int:
        return self.values.shape[1]

    def on_host(self) -> Dense:
        return Dense.of(self.values.fetch())

    def without_marker(self, missing: float) -> Self:
        if math.isnan(missing):
            return self
        with (device := self.values.device).in_use():
            values = self.values.view()
            marked = device.xp.where(marked_cells(values, missing), values.dtype.type(np.nan), values)
            return replace(self, values=device.wrap(marked))

    def check_codes(self, columns: list[int], schema: Schema) -> None:
        with self.values.device.in_use():
            for column in columns:
                check_codes(self.values.view()[:, column], schema.label(column))

    def conformed(self, own: Schema, schema: Schema, validate_features: bool) -> Self | None:
        """As `matching.conform`, or None if that takes the host: for columns to reorder, levels or times."""
        order = column_order(own.names, self.columns, schema, validate_features)
        if not isinstance(order, range) or schema.levels or schema.times:
            return None
        matrix = self.without_marker(schema.missing) if math.isnan(own.missing) else self
        matrix.check_codes(sorted(set(schema.categorical).difference(own.categorical)), schema)
        return matrix


class Cells(Record):
    table: Table
    read: Any  # (table, row, column) -> value


@compiled
def _dense_cell(table: Dense, row: int, column: int) -> Any:
    return np.float64(table.values[row * table.row_stride + column * table.column_stride])


@compiled
def _sparse_cell(table: Sparse, row: int, column: int) -> Any:
    first = table.row_starts[row]
    entry = first + count_up_to(table.column_of[first : table.row_starts[row + 1]], column) - 1
    return (
        np.float64(table.values[entry])
        if entry >= first and table.column_of[entry] == column
        else table.absent
    )


@compiled
def cell_at(cells: Cells, row: int, column: int) -> Any:
    return cells.read(cells.table, row, column)


def cells_of(table: Table | Matrix) -> Cells:
    """For a kernel's record. A table on the host is copied to the device when that is bound."""
    if isinstance(table, Matrix):
        own = table.values
        flat: Any = DeviceArray(own.device, own.memory, (table.rows * table.columns,), own.dtype)
        table = Dense(flat, table.rows, table.columns, table.columns, 1)
    return Cells(table, _dense_cell if isinstance(table, Dense) else _sparse_cell)
