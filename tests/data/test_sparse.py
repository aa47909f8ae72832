"""Reading SciPy's sparse matrices."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from hornbeam.data.readers.conform import conform
from hornbeam.data.readers.containers import read_table
from hornbeam.data.readers.sparse import to_scipy, with_sparse_absent
from hornbeam.data.schema import Schema
from hornbeam.errors import HornbeamError
from tests.support.reading import both_routes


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
    matrix = scipy.sparse.csr_array(np.eye(3)).asformat(form)
    getattr(matrix, part)[1] = value
    with pytest.raises(HornbeamError, match=message):
        read_table(matrix)


@both_routes
def test_absent_cells_mean_what_they_did_in_training(read):
    matrix = scipy.sparse.csr_array(np.eye(2))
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
