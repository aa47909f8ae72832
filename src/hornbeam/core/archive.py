"""A dataset in a file of its own, which is a NumPy archive that holds no code."""

import io
import json
import os
import zipfile
from typing import Any

import numpy as np

from hornbeam.data.dataset import Dataset
from hornbeam.data.readers.containers import read_table, relabel
from hornbeam.data.readers.sparse import with_sparse_absent
from hornbeam.data.schema import Schema
from hornbeam.data.table import Dense, Table
from hornbeam.data.targets import read_feature_weights, read_targets
from hornbeam.errors import HornbeamError
from hornbeam.model.files import warn_if_misnamed, write_atomically
from hornbeam.system.interrupts import importing
from hornbeam.typing import PathLike

XGBOOST_MARK = b"\x01\xab\xff\xff"
ARCHIVE_MARK = b"PK\x03\x04"


def save_archive(dataset: Dataset, path: PathLike) -> None:
    """Write the file of `DMatrix.save_binary`."""
    table = dataset.table
    arrays: dict[str, Any] = dataset.targets.as_given() | {"feature_weights": dataset.feature_weights}
    if isinstance(table, Dense):
        arrays["matrix"] = table.matrix
    else:
        arrays |= {"values": table.values, "column_of": table.column_of, "row_starts": table.row_starts}
    description = dataset.schema.to_json() | {"text_rows": dataset.schema.text_rows}
    arrays["schema"] = np.frombuffer(json.dumps(description).encode(), np.uint8)
    buffer = io.BytesIO()
    np.savez(buffer, **{name: array for name, array in arrays.items() if array is not None})
    write_atomically(path, buffer.getvalue())
    warn_if_misnamed(path, "a NumPy archive", (".npz", ".zip"))


def is_archive(path: str) -> bool:
    """Whether a file begins as an archive does. One of XGBoost's own is an error."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        mark = file.read(4)
    if mark == XGBOOST_MARK:
        raise HornbeamError(
            f"{path} is in XGBoost's private format for data. Make the DMatrix from its source."
        )
    return mark == ARCHIVE_MARK


def load_archive(path: str) -> Dataset:
    """Read an archive, with the checks that any data gets."""
    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as archive:
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.zip.infolist()):
                raise ValueError("it is compressed")
            return _dataset(dict(archive))
    except (zipfile.BadZipFile, LookupError, TypeError, ValueError, OSError, EOFError, MemoryError) as error:
        raise HornbeamError(f"{path} is not a whole file from save_binary: {error!r}") from error


def _dataset(arrays: dict[str, Any]) -> Dataset:
    schema = Schema.from_json(json.loads(arrays.pop("schema").tobytes()))
    if "matrix" in arrays:
        features = arrays.pop("matrix")
    else:
        with importing():
            from scipy.sparse import csr_array

        parts = tuple(arrays.pop(name) for name in ("values", "column_of", "row_starts"))
        features = csr_array(parts, shape=(len(parts[2]) - 1, schema.columns))
    table, found = read_table(features)
    relabel(table, found, schema.names, schema.types)
    if table.columns != schema.columns or not _codes_fit(table, schema):
        raise ValueError("its columns are not those that it describes")
    table, schema = with_sparse_absent(table, schema, schema.sparse_absent)
    weights = read_feature_weights(arrays.pop("feature_weights", None), schema.columns)
    return Dataset(table, schema, read_targets(table.rows, **arrays), weights)


def _codes_fit(table: Table, schema: Schema) -> bool:
    """Whether every categorical code has a level."""
    return all(
        isinstance(table, Dense) and not (table.matrix[:, column] >= len(levels)).any()
        for column, levels in schema.levels.items()
    )
