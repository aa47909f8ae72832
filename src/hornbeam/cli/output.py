"""Writing results: whole or not at all, and never over an input."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from hornbeam.cli.database import connect
from hornbeam.errors import HornbeamError
from hornbeam.model.files import write_atomically
from hornbeam.runtime import Array

FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]*$)")


def check_destination(destination: Path, *inputs: Path) -> None:
    """Called before the work, so that none is wasted."""
    if destination.is_dir():
        raise HornbeamError(f"{destination} is a folder. Give the name of a file.")
    if not destination.absolute().parent.is_dir():
        raise HornbeamError(f"The folder {destination.parent} does not exist.")
    for source in inputs:
        if destination.exists() and source.exists() and destination.samefile(source):
            raise HornbeamError(
                f"{destination} is also an input, and would be overwritten. Give another name."
            )


def write_table(destination: Path, columns: Mapping[str, Array]) -> None:
    """Parquet, TSV or CSV, by the file's extension."""
    suffixes = destination.name.lower().split(".")[1:]
    parquet = suffixes[-1:] in (["parquet"], ["pq"])
    connection = connect()
    connection.register("result", {name: _prepared(values, parquet) for name, values in columns.items()})
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "table")
        if parquet:
            connection.view("result").write_parquet(str(draft))
        else:
            compression = "gzip" if suffixes[-1:] == ["gz"] else "none"
            connection.view("result").write_csv(
                str(draft), sep="\t" if "tsv" in suffixes[-2:] else ",", header=True, compression=compression
            )
        write_atomically(destination, draft.read_bytes())


def _prepared(values: Array, parquet: bool) -> Array:
    if values.dtype.kind not in "OU":
        return np.ascontiguousarray(values)
    texts = values.tolist()
    # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
    written = {text: f"'{text}" if FORMULA.match(text) and not parquet else text for text in set(texts)}
    return np.array(list(map(written.__getitem__, texts)), object)
