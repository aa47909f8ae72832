"""Data frames. Each library has a reader of its own, which uses that library's fast routines."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from hornbeam.data.readers.columns import Column, from_array, from_objects
from hornbeam.data.schema import column_label
from hornbeam.errors import HornbeamError, UnreadableType
from hornbeam.runtime import Array
from hornbeam.system.extras import needing
from hornbeam.system.interrupts import import_whole

READERS = {"pandas": "pandas_frames", "polars": "polars_frames", "pyarrow": "arrow_frames"}


class Frame(NamedTuple):
    """A frame's columns as found: in a list, or side by side in one matrix if they are all plain numbers."""

    names: tuple[str, ...] | None
    body: list[Column] | Array
    types: tuple[str, ...] | None = None  # of a matrix's columns


def read_frame(data: Any) -> Frame | None:
    """Read a frame, a series or a dict of columns. Anything else gives None."""
    for ancestor in type(data).__mro__:
        if module := READERS.get(ancestor.__module__.partition(".")[0]):
            frame: Frame | None = reader(module).read(data)
            return frame
    if isinstance(data, Mapping):
        return _read_mapping(data)
    if hasattr(data, "columns"):
        return _read_through_narwhals(data)
    return None


def read_columns(
    names: tuple[str, ...] | None, arrays: Sequence[Any], read: Callable[[Any], Column]
) -> Frame:
    """A frame of what `read` makes of each array. An error names the column."""
    columns: list[Column] = []
    try:
        for array in arrays:
            columns.append(read(array))
    except (UnreadableType, OverflowError) as error:
        raise UnreadableType(f"{column_label(names, len(columns))} cannot be read: {error}") from None
    return Frame(names, columns)


@cache
def reader(module: str) -> ModuleType:
    """The module that reads one library's frames. It imports that library, so it is loaded on demand."""
    return import_whole(f"{__package__}.{module}")


def _read_mapping(data: Mapping[Any, Any]) -> Frame:
    names = tuple(map(str, data))
    frame = read_columns(names, list(data.values()), _read_sequence)
    lengths = [len(column.values) for column in frame.body]
    for name, length in zip(names, lengths, strict=True):
        if length != lengths[0]:
            raise HornbeamError(
                f"Column {name!r} has {length} rows, and column {names[0]!r} has {lengths[0]}."
            )
    _check_indexes(data)
    return frame


def _check_indexes(data: Mapping[Any, Any]) -> None:
    """Refuse pandas series that hold the same rows in two orders, since columns are joined by position."""
    indexes = [(name, values.index) for name, values in data.items() if hasattr(values, "iloc")]
    for name, index in indexes[1:]:
        first_name, first = indexes[0]
        if not index.equals(first) and index.isin(first).all():
            raise HornbeamError(
                f"Column {name!r} has the index of column {first_name!r} in another order. "
                "Join the series in a DataFrame, which matches their rows."
            )


def _read_sequence(values: Any) -> Column:
    if isinstance(values, Column):
        return values
    if isinstance(values, list | tuple | range):
        return from_objects(list(values))
    if isinstance(values, np.ndarray) and values.ndim == 1:
        return from_array(values)
    series = read_frame(values) if len(getattr(values, "shape", "1")) == 1 else None
    if series is None:
        raise UnreadableType(f"it must be a list, a vector or a series, not a {type(values).__name__}.")
    return series.body[0] if isinstance(series.body, list) else from_array(series.body[:, 0])


def _read_through_narwhals(data: Any) -> Frame | None:
    """Read a frame of any other library that Narwhals knows, by way of Arrow."""
    narwhals = import_whole("narwhals")

    frame = narwhals.from_native(data, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame | narwhals.LazyFrame):
        return None
    with needing("pyarrow", f"Reading a {type(data).__name__}"):
        import_whole("pyarrow")
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    return read_frame(frame.to_arrow())
