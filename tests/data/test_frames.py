"""Reading the frames of each library."""

import datetime
import sys
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from hornbeam.data.readers.containers import read_like, read_table
from tests.support.reading import NAN

LIBRARIES = {
    "pandas": pa.Table.to_pandas,
    "pandas-arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas-nullable": lambda table: table.to_pandas().convert_dtypes(),
    "pandas-objects": lambda table: table.to_pandas().astype(object),
    "polars": pl.from_arrow,
    "polars-lazy": lambda table: pl.from_arrow(table).lazy(),
    "arrow": lambda table: table,
    "arrow-chunks": lambda table: pa.concat_tables([table[:1], table[1:]]),
    "duckdb": lambda table: duckdb.connect().from_arrow(table),
    "dict": pa.Table.to_pydict,
}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("copies", [1, 100])
def test_every_frame_library_gives_the_same_table(library, copies):
    columns = {
        "real": [0.5, None, -np.inf],
        "whole": [None, 1_700_000_001, 3],
        "flag": [True, False, None],
        "text": ["日本", None, "é"],
        "money": [Decimal("1.25"), None, Decimal("2.00")],
        "day": [datetime.date(1970, 1, 2), None, datetime.date(1969, 12, 31)],
        "span": [datetime.timedelta(seconds=1.5), None, datetime.timedelta(days=-1)],
        "clock": [datetime.time(0, 1), datetime.time(0, 0, 0, 250_000), None],
    }
    expected = [
        [0.5, NAN, 1, 1, 1.25, 86_400, 1.5, 60],
        [NAN, 1_700_000_001, 0, NAN, NAN, NAN, NAN, 0.25],
        [-np.inf, 3, NAN, 0, 2, -86_400, -86_400, NAN],
    ]
    source = pa.table({name: values * copies for name, values in columns.items()})
    if library == "duckdb":  # it turns durations into calendar intervals
        source, expected = source.drop_columns("span"), np.delete(expected, 6, axis=1).tolist()
    table, schema = read_table(LIBRARIES[library](source))
    assert_array_equal(table.matrix, expected * copies)
    assert schema.names == tuple(source.column_names)
    assert schema.levels[3].tolist() == ["é", "日本"]
    for row in range(3):
        assert_array_equal(
            read_like(LIBRARIES[library](source[row : row + 1]), schema).matrix, [expected[row]]
        )


def test_pandas_columns_keep_their_places_whatever_the_blocks():
    frame = pd.DataFrame({"a": [1.5], "b": [2], "c": [3.5], "d": [True]})
    for names in ("abcd", "dcba", "ca", "cab"):
        table, _ = read_table(frame[list(names)])
        assert_array_equal(table.matrix, frame[list(names)].to_numpy(float))
    assert read_table(frame)[1].types == ("float", "int", "float", "i")


def test_an_instant_is_one_value_in_any_unit_or_zone():
    stamps = pd.Series(pd.to_datetime(["2024-02-29 12:00:00.123", "1950-01-01 00:00:00.007", None]))
    table, schema = read_table(stamps.to_frame("t"))
    zoned = stamps.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    for form in (stamps.dt.as_unit("ms"), stamps.dt.as_unit("ns"), zoned, zoned.astype(object)):
        assert_array_equal(read_like(form.to_frame("t"), schema).matrix, table.matrix)
    assert_array_equal(read_like(pl.from_pandas(zoned.to_frame("t")), schema).matrix, table.matrix)
    assert table.matrix[0, 0] == pytest.approx(stamps[0].timestamp(), abs=1e-6)


def test_pandas_is_read_alike_without_its_private_attributes():
    class Public(pd.DataFrame):
        """Its block manager is hidden from everything but pandas."""

        def __getattribute__(self, name):
            if name == "_mgr" and sys._getframe(1).f_globals["__name__"].startswith("hornbeam"):
                raise AttributeError(name)
            return super().__getattribute__(name)

    days = pd.date_range("2024-01-01", periods=3)
    numbers = pd.DataFrame({"a": [1.5, 2, 3], "b": [1, 2, 3], "c": [True, False, True]})
    mixed = numbers.assign(
        text=["u", None, "v"],
        kind=pd.Categorical([3, 1, 3]),
        gaps=pd.array([1, None, 2]),
        day=days,
        zoned=days.tz_localize("Asia/Tokyo"),
        wait=days - days[0],
    )
    for frame in (numbers[["a"]], numbers, mixed):
        table, schema = read_table(Public(frame))
        expected_table, expected_schema = read_table(frame)
        assert schema == expected_schema
        assert_array_equal(table.matrix, expected_table.matrix)
