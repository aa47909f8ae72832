"""Reading arrays of any type and layout, missing values, and input that is refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from hornbeam.data.readers.containers import read_like, read_table
from hornbeam.data.schema import Schema
from hornbeam.errors import HornbeamError
from tests.support.reading import NAN, both_routes, cells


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
