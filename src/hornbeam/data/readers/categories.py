"""From columns to a table: finding the levels, and writing each value as its code."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hornbeam.data.readers.columns import Column
from hornbeam.data.readers.floats import FLOAT32, FLOAT64, as_floats, float_type, without_marker
from hornbeam.data.schema import MAX_LEVELS, TIMES, Schema, level_array
from hornbeam.data.table import Dense
from hornbeam.errors import HornbeamError
from hornbeam.runtime import Array


def find_levels(column: Column, missing: float, label: str) -> Array:
    """The levels that occur, sorted, so that codes depend on neither declared order nor unused levels."""
    used = np.zeros(len(column.levels) + 1, bool)
    used[column.values] = True
    found = {column.levels[position] for position in np.flatnonzero(used[:-1]).tolist()}
    return sorted_levels(found - {None, missing}, label)


def sorted_levels(levels: set[Any], label: str, *, after: Sequence[Any] = ()) -> Array:
    if len(after) + len(levels) > MAX_LEVELS:
        raise HornbeamError(f"{label} has {len(after) + len(levels):,} levels; the limit is {MAX_LEVELS:,}.")
    if len({isinstance(level, str) for level in (*after, *levels)}) > 1:
        raise HornbeamError(f"{label} has both text and numbers as levels. Use one kind.")
    try:
        return level_array([*after, *sorted(levels)])
    except OverflowError:
        raise HornbeamError(f"{label} has a level that does not fit in 64 bits.") from None


def code_table(levels: Sequence[Any], schema: Schema, column: int) -> list[float]:
    """The schema's code for each of `levels`, NaN where it has none, and a last NaN for position -1."""
    known = schema.codes[column]
    return [known.get(level, math.nan) for level in levels] + [math.nan]


def encode(columns: list[Column], schema: Schema) -> Dense:
    """A column-major table of `columns`, which have been matched to the schema's."""
    wide = any(column.kind != "c" and float_type(column.values) == FLOAT64 for column in columns)
    cells = np.empty((len(columns), len(columns[0].values)), FLOAT64 if wide else FLOAT32)
    marked = not math.isnan(schema.missing)
    for index, (kind, values, levels, _, _) in enumerate(columns):
        if kind == "c":
            codes = np.array(code_table(levels, schema, index), cells.dtype)
            codes.take(values, out=cells[index], mode="wrap")
        elif marked and kind not in TIMES:
            cells[index] = without_marker(as_floats(values), schema.missing)
        else:
            cells[index] = values
    return Dense.of(cells.T)
