"""Polars frames. They are read without pyarrow, which Polars does not need."""

from typing import Any

import numpy as np
import polars as pl

from hornbeam.data.readers.columns import Column, from_array, from_objects
from hornbeam.data.readers.frames import Frame, read_columns
from hornbeam.data.readers.numbers import unreadable

FEW_ROWS = 256  # up to here, looking at each value beats starting a query


def read(frame: Any) -> Frame | None:
    """The columns of a frame or a series. Any other object of Polars gives None."""
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, pl.DataFrame | pl.Series):
        return None
    series = frame.get_columns() if isinstance(frame, pl.DataFrame) else [frame]
    return read_columns(tuple(each.name for each in series), series, _column)


def _column(series: pl.Series) -> Column:
    dtype = series.dtype
    if isinstance(dtype, pl.String | pl.Categorical | pl.Enum):
        return _text(series)
    if isinstance(dtype, pl.Time):
        return _column(series.to_physical().cast(pl.Duration("ns")))._replace(kind="time")
    if dtype.is_temporal() or dtype.is_float():
        return from_array(series.to_numpy())
    if isinstance(dtype, pl.Decimal | pl.Null) or str(dtype).endswith("Int128"):
        return from_array(series.cast(pl.Float64).to_numpy())
    if dtype.is_integer() or isinstance(dtype, pl.Boolean):
        if series.has_nulls():
            return from_array(series.fill_null(strategy="zero").to_numpy(), series.is_null().to_numpy())
        return from_array(series.to_numpy())
    if isinstance(dtype, pl.Binary | pl.Object):
        return from_objects(series.to_list())
    raise unreadable(dtype)


def _text(series: pl.Series) -> Column:
    is_text = isinstance(series.dtype, pl.String)
    if len(series) <= FEW_ROWS:
        return Column("c", np.arange(len(series)), series.to_list(), is_text=is_text)
    if not isinstance(series.dtype, pl.Enum):
        series = series.cast(pl.Enum(series.unique().drop_nulls().cast(pl.String)))
    assert isinstance(series.dtype, pl.Enum)
    positions = series.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
    return Column("c", positions, series.dtype.categories.to_list(), is_text=is_text)
