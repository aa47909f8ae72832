import datetime
import gzip
import json
import pickle
import sys
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from hornbeam.data.readers.containers import conform, extend_schema, read_like, read_table, with_sparse_absent
from hornbeam.data.readers.libsvm import read_libsvm
from hornbeam.data.readers.sparse import to_scipy
from hornbeam.data.schema import Schema
from hornbeam.errors import HornbeamError

NAN = np.nan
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


def cells(data, **options):
    return read_table(data, **options)[0].matrix


def read_directly(data, schema, **options):
    return read_like(data, schema, **options)


def read_then_conform(data, schema, feature_types=None, **options):
    return conform(*read_table(data, feature_types=feature_types), schema, **options)


both_routes = pytest.mark.parametrize("read", [read_directly, read_then_conform])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_contiguous_floats_are_copied_only_when_asked(dtype, order):
    matrix = np.arange(12, dtype=dtype).reshape(4, 3).copy(order)
    table, schema = read_table(matrix)
    assert np.shares_memory(table.values, matrix)
    assert np.shares_memory(read_like(matrix, schema).values, matrix)
    for data in (matrix, pd.DataFrame(matrix, copy=False)):
        assert not np.shares_memory(cells(data, copy=True), matrix)


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f4", ">f4", ">i8", "f8", "g", "O", "U9"]
)
def test_every_dtype_and_layout_gives_the_same_cells(dtype):
    whole = np.random.default_rng(0).integers(0, 2, (6, 8))
    for view in (np.s_[:], np.s_[::-1], np.s_[::2, 1::3], np.s_[:1], np.s_[:, :1], np.s_[:0]):
        for order in "CF":
            matrix = whole.astype(dtype, order=order)[view]
            table, schema = read_table(matrix)
            assert table.values.dtype in (np.float32, np.float64)
            assert_array_equal(table.matrix, whole[view])
            assert_array_equal(read_like(matrix, schema).matrix, whole[view])


def test_unaligned_floats_are_moved():
    matrix = np.frombuffer(bytes(1) + np.arange(4.0).tobytes(), offset=1).reshape(2, 2)
    assert read_like(matrix, Schema(2)).values.flags.aligned


@pytest.mark.parametrize("wrap", [np.array, pd.DataFrame, lambda rows: pl.DataFrame(np.array(rows))])
def test_integers_are_narrowed_only_without_loss(wrap):
    assert cells(wrap([[2**24], [-(2**24)]])).dtype == np.float32
    assert cells(wrap([[1_700_000_001], [0]])).tolist() == [[1_700_000_001], [0]]
    assert cells(wrap([[-(2**24) - 1]])).tolist() == [[-(2**24) - 1]]
    assert cells(wrap([[0.5]])).dtype == np.float64


@both_routes
def test_masks_and_none_are_missing_and_infinity_is_kept(read):
    masked = np.ma.array([[1, 2], [3, np.inf]], mask=[[0, 1], [0, 0]])
    for data in (masked, list(masked), masked.astype(object), [[1, None], [3, np.inf]]):
        assert_array_equal(read(data, Schema(2)).matrix, [[1, NAN], [3, np.inf]])
    assert masked.data[0, 1] == 2


@both_routes
@pytest.mark.parametrize("marker", [-999, -999.9, 1e30, np.inf, 0])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_missing_marker_is_remembered(read, marker, dtype):
    matrix = np.array([[marker, 1], [NAN, 2]], dtype)
    table, schema = read_table(matrix, missing=marker)
    assert_array_equal(table.matrix, [[NAN, 1], [NAN, 2]])
    assert_array_equal(read(matrix, Schema.from_json(schema.to_json())).matrix, table.matrix)
    assert matrix[0, 0] == dtype(marker)


@both_routes
def test_the_marker_spares_codes_and_times(read):
    frame = pd.DataFrame({"n": [0, 1], "c": ["a", "b"], "t": pd.to_datetime([0, 1], unit="s")})
    table, schema = read_table(frame, missing=0)
    assert_array_equal(table.matrix, [[NAN, 0, 0], [1, 1, 1]])
    assert_array_equal(read(frame[["t", "n", "c"]], schema).matrix, table.matrix)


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


@both_routes
@pytest.mark.parametrize("copies", [1, 200])
def test_levels_are_matched_by_value(read, copies):
    schema = read_table(pd.DataFrame({"x": pd.Categorical(list("dcba"), list("zdcba"))}))[1]
    assert schema.levels[0].tolist() == list("abcd")
    values = ["d", "new", None, "c"] * copies
    for frame in (
        pd.DataFrame({"x": pd.Categorical(values, ["unused", "new", "d", "c"])}),
        pd.DataFrame({"x": pd.array(values, "string[python]")}),
        pl.DataFrame({"x": pl.Series(values, dtype=pl.Categorical)}),
        pl.DataFrame({"x": pl.Series(values, dtype=pl.Enum(["new", "d", "c"]))}),
        pa.table(
            {"x": pa.chunked_array([pa.array(part).dictionary_encode() for part in (values[:1], values[1:])])}
        ),
        np.array(values, object)[:, None],
    ):
        assert_array_equal(read(frame, schema).matrix[:, 0], [3, NAN, NAN, 2] * copies)


@both_routes
def test_an_empty_column_may_be_of_any_type(read, recwarn):
    schema = read_table({"x": ["a", "b"], "y": [1, 2]})[1]
    empty = pd.DataFrame({"x": [NAN], "y": pd.array([None], "string")})
    assert np.isnan(read(empty, schema).matrix).all()
    assert not recwarn


@pytest.mark.parametrize(
    "values",
    [
        [True, False],
        [10**7, 2**62 + 1],
        [0.5, np.inf],
        ["a\0", "a"],
        pd.cut([1, 9], [0, 5, 10]),
        pd.to_datetime(["2020-01-01", "2021-01-01"]),
    ],
)
def test_levels_of_any_kind_survive_json_and_pickling(values):
    frame = pd.DataFrame({"x": pd.Categorical(values)})
    table, schema = read_table(frame)
    assert sorted(table.values) == [0, 1]
    saved = json.dumps(schema.to_json(), allow_nan=False)
    for loaded in (Schema.from_json(json.loads(saved)), pickle.loads(pickle.dumps(schema))):
        assert loaded == schema
        assert_array_equal(read_like(frame[::-1], loaded).values, table.values[::-1])


@pytest.mark.parametrize(
    "damage",
    [
        {"columns": 3},
        {"types": ["float", "float"]},
        {"levels": {"0": {"values": ["a", "a"]}}},
        {"levels": {"0": {"values": ["a", 1]}}},
        {"levels": {"0": {"values": [10**30]}}},
        {"times": {"7": "datetime"}},
        {"missing": None},
        {"columns": 10**9, "names": None, "types": "c"},
    ],
)
def test_a_damaged_schema_is_refused(damage):
    with pytest.raises(HornbeamError, match="damaged"):
        Schema.from_json(read_table({"x": ["a"], "y": [1]})[1].to_json() | damage)


def test_continued_training_keeps_old_codes():
    old = read_table({"n": [0, 0], "x": ["b", "d"]})[1]
    table, new = read_table({"x": ["d", "c", "a"], "n": [0, 0, 0]})
    extended = extend_schema(old, new)
    assert extended.levels[1].tolist() == ["b", "d", "a", "c"]
    assert conform(table, new, extended).matrix[:, 1].tolist() == [1, 3, 2]


@both_routes
def test_numbers_are_taken_as_codes_only_when_marked(read):
    schema = read_table(pd.DataFrame({"x": pd.Categorical([1, 2, 3])}))[1]
    for data in (np.array([[1.0], [2.0]]), pd.DataFrame({"x": [1, 2]}), pl.DataFrame({"x": [1, 2]})):
        with pytest.raises(HornbeamError, match="'x' held categories in training, but now holds numbers"):
            read(data, schema)
        assert read(data, schema, feature_types=["c"]).values.tolist() == [1, 2]


@both_routes
@pytest.mark.parametrize("code", [0.5, -1, 2**24, np.inf])
@pytest.mark.parametrize(
    "wrap", [np.array, scipy.sparse.csr_array, lambda rows: pl.DataFrame(np.array(rows))]
)
def test_codes_are_whole_and_in_range(read, code, wrap):
    table, schema = read_table(wrap([[10**7], [NAN]]), feature_types=["c"])
    assert table.values[0] == 10**7
    with pytest.raises(HornbeamError, match="marked categorical and holds"):
        read_table(wrap([[code]]), feature_types=["c"])
    with pytest.raises(HornbeamError, match="marked categorical and holds"):
        read(wrap([[code]]), schema)


@both_routes
@pytest.mark.parametrize("last", [3.0, "a"])
def test_columns_are_matched_by_name(read, last):
    frame = pd.DataFrame({"a[0]": [1.0], "b<2": [2.0], "size": [last]})
    table, schema = read_table(frame)
    assert_array_equal(read(frame.iloc[:, ::-1], schema).matrix, table.matrix)
    renamed = frame.rename(columns={"size": "Size"})
    with pytest.raises(HornbeamError, match="lacks 'size' and also has 'Size'"):
        read(renamed, schema)
    assert_array_equal(read(renamed, schema, validate_features=False).matrix, table.matrix)
    with pytest.raises(HornbeamError, match=r"1 features.*expecting 3"):
        read(np.ones((1, 1)), schema)
    with pytest.raises(HornbeamError, match="called 'size'"):
        read(frame.iloc[:, [0, 1, 2, 2]], schema)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.ones(3), {}, "2 dimensions"),
        (np.ones((3, 0)), {}, "0 feature"),
        (pd.DataFrame(index=[1]), {}, "0 feature"),
        ([[1, 2], [3]], {}, "same length"),
        ({"a": [1], "b": [1, 2]}, {}, "'b' has 2 rows"),
        (None, {}, "not a NoneType"),
        (pl.col("x"), {}, "not a Expr"),
        (pd.DataFrame({"x": pd.Categorical.from_codes([7], ["a"], validate=False)}), {}, "codes outside"),
        (np.ones((1, 1), complex), {}, "complex128"),
        (pd.DataFrame({"z": [1j]}), {}, "'z'.*complex128"),
        (scipy.sparse.eye(2, dtype=complex), {}, "complex128"),
        (pd.DataFrame({"x": [1.5, "?"]}), {}, r"'x'.*1.5 and '\?'"),
        (pl.DataFrame({"x": [[1]]}), {}, "'x'.*List"),
        (pd.DataFrame({"x": [[1]]}), {}, "'x'.*list"),
        (np.array([["1", "a"]]), {}, "must spell numbers"),
        ({"x": ["a"]}, {"enable_categorical": False}, "'x' is categorical"),
        ({"x": ["a"]}, {"feature_types": ["q"]}, "must be 'c'"),
        (np.eye(2), {"feature_names": ["a"]}, "1 names for 2 columns"),
        (np.eye(2), {"feature_types": ["q", "text"]}, "'text'"),
        (np.eye(2), {"missing": "NA"}, "missing must be a number"),
        (scipy.sparse.coo_array((2**31, 1)), {}, "limit"),
    ],
)
def test_unusable_features_are_refused(data, options, message):
    with pytest.raises(HornbeamError, match=message):
        read_table(data, **options)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool])
def test_every_sparse_format_equals_its_dense_copy(form, dtype):
    dense = (np.random.default_rng(0).integers(0, 9, (8, 6)) // 6).astype(dtype)
    table, _ = read_table(scipy.sparse.coo_array(dense).asformat(form))
    assert_array_equal(to_scipy(table).toarray(), dense)
    assert (table.absent, table.column_of.dtype, table.row_starts.dtype) == (0, np.int32, np.int64)


def test_repeated_sparse_cells_are_summed_in_a_copy():
    matrix = scipy.sparse.csr_array(([1.0, 2.0, 4.0], [0, 1, 2], [0, 3]), shape=(1, 3))
    assert matrix.has_canonical_format
    matrix.indices[:] = 2, 0, 2
    table, _ = read_table(matrix)
    assert (table.column_of.tolist(), table.values.tolist()) == ([0, 2], [2, 5])
    assert (matrix.indices.tolist(), matrix.data.tolist()) == ([2, 0, 2], [1, 2, 4])


@pytest.mark.parametrize(
    ("form", "part", "value", "message"),
    [
        ("csr", "indices", 10**8, "column index 100000000, but only 3 columns"),
        ("csr", "indices", -1, "index -1"),
        ("csc", "indices", 3, "row index 3"),
        ("coo", "row", 10**8, "row index"),
        ("csr", "indptr", 10**8, "damaged"),
        ("csc", "indptr", -5, "damaged"),
    ],
)
def test_a_damaged_sparse_matrix_is_refused(form, part, value, message):
    matrix = scipy.sparse.eye_array(3, format=form).copy()
    getattr(matrix, part)[1] = value
    with pytest.raises(HornbeamError, match=message):
        read_table(matrix)


@both_routes
def test_absent_cells_mean_what_they_did_in_training(read):
    matrix = scipy.sparse.eye_array(2, format="csr")
    table, schema = read_table(matrix)
    changed, changed_schema = with_sparse_absent(table, schema, "missing")
    assert np.isnan(changed.absent)
    assert changed.values is table.values
    assert read(matrix, schema).absent == 0
    assert np.isnan(read(matrix, changed_schema).absent)
    assert np.isnan(read(matrix, read_table(matrix, missing=0)[1]).absent)


def test_named_sparse_columns_are_reordered():
    table, schema = read_table(scipy.sparse.csr_array([[1.0, 0, 3]]), feature_names=list("abc"))
    moved = conform(table, schema, Schema(3, tuple("cab")))
    assert (moved.column_of.tolist(), moved.values.tolist()) == ([0, 1], [3, 1])


def test_libsvm_files(tmp_path):
    text = b"1 qid:7 1:0.5 3:2 # remark\r\n0 qid:4 2:1\n\n2 qid:7 1:1700000001\n"
    (tmp_path / "rows.txt").write_bytes(text)
    (tmp_path / "rows.gz").write_bytes(gzip.compress(text))
    for location in (tmp_path / "rows.gz", f"{tmp_path}/rows.txt?format=libsvm"):
        data = read_libsvm(location)
        assert to_scipy(data.table).toarray().tolist() == [
            [0, 0.5, 0, 2],
            [0, 0, 1, 0],
            [0, 1_700_000_001, 0, 0],
        ]
        assert data.targets.labels.tolist() == [[1, 0, 2]]
        assert data.targets.query_rows.tolist() == [0, 2, 1]
    assert conform(data.table, data.schema, Schema(9)).columns == 9


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("empty", b"", "no rows"),
        ("table", b"a,b\n1,2\n", "not a LIBSVM file"),
        ("wide", b"1 99999999999:1\n", "not a LIBSVM file"),
        ("cut.gz", gzip.compress(b"1 1:1\n" * 99, mtime=0)[:-12], "not a LIBSVM file"),
        ("mixed", b"1 qid:1 1:1\n1 1:1\n", "only 1 of 2 rows"),
        ("absent", None, "Cannot read"),
    ],
)
def test_bad_libsvm_files_are_refused(tmp_path, name, text, message):
    if text is not None:
        (tmp_path / name).write_bytes(text)
    with pytest.raises(HornbeamError, match=message):
        read_libsvm(tmp_path / name)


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
