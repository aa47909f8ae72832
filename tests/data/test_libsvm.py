"""Reading LIBSVM files."""

import gzip

import pytest

from hornbeam.data.readers.conform import conform
from hornbeam.data.readers.libsvm import read_libsvm
from hornbeam.data.readers.sparse import to_scipy
from hornbeam.data.schema import Schema
from hornbeam.errors import HornbeamError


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
