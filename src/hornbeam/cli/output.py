"""Writing results: whole or not at all, and never over an input."""

import re
import statistics
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from hornbeam.cli.readers.files import OPENERS, WORKBOOKS
from hornbeam.errors import HornbeamError
from hornbeam.model.files import open_atomically, warn_if_misnamed

FORMULA = re.compile(r"\s*([=@]|[+-](?![\d.,]*([eE][+-]?\d+)?$))|[\t\r]")
TABLES = {".csv", ".tsv", ".parquet", ".pq"}
OTHER_FORMATS = {*WORKBOOKS, ".json", ".jsonl", ".ubj", ".feather", ".arrow", ".zip", ".pdf", ".html"}
Columns = list[tuple[str, Any]]  # each a NumPy or an Arrow array


def check_destination(destination: Path | None, *inputs: Path | None) -> None:
    """Refuse a destination that cannot be written or is an input, before any work is wasted."""
    if destination is None:
        return
    if destination.is_dir():
        raise HornbeamError(f"{destination} is a folder. Give the name of a file.")
    if not destination.absolute().parent.is_dir():
        raise HornbeamError(f"The folder {destination.parent} does not exist.")
    for source in filter(None, inputs):
        if source.is_dir() and destination.resolve().is_relative_to(source.resolve()):
            raise HornbeamError(f"{destination} would be among the parts in {source}. Write it elsewhere.")
        if destination.exists() and source.exists() and destination.samefile(source):
            raise HornbeamError(
                f"{destination} is also an input, and would be overwritten. Give another name."
            )


def check_model_name(destination: Path) -> None:
    """Refuse a model's name that is a table's: a slip such as `--model test.csv` would replace data."""
    if destination.suffix.lower() in TABLES:
        raise HornbeamError(f"{destination} is named as a table. Give the model a name that ends in .json.")


def name_for_unfinished(model: Path) -> Path:
    """A name beside `model` that no file has: churn.unfinished.json, then churn.unfinished-2.json."""
    stem, dot, extensions = model.name.partition(".")
    path = model.with_name(f"{stem}.unfinished{dot}{extensions}")
    number = 1
    while path.exists():
        number += 1
        path = model.with_name(f"{stem}.unfinished-{number}{dot}{extensions}")
    return path


def write_table(destination: Path | None, batches: Iterable[Columns]) -> int:
    """Write Parquet, TSV or CSV, by the extension, or without a destination, print CSV. Count the rows."""
    suffixes = [suffix.lower() for suffix in destination.suffixes] if destination else []
    inner, last = ["", "", *suffixes][-2:]
    if last in OTHER_FORMATS or (inner == ".parquet" and last in OPENERS):
        raise HornbeamError(f"A table cannot be written as {destination}. Use .csv, .tsv or .parquet.")
    parquet = last in (".parquet", ".pq")
    rows = 0
    writer = None
    with _opened(destination) as file, ExitStack() as stack:
        for columns in batches:
            table = _as_table(columns, for_spreadsheets=not parquet)
            if writer is None:
                schema = table.schema
                writer = stack.enter_context(_writer(file, schema, parquet, ".tsv" in (inner, last)))
            writer.write_table(table.cast(schema))
            rows += len(table)
    if destination is not None and not parquet:
        named = destination.with_suffix("") if last in OPENERS else destination
        warn_if_misnamed(named, "delimited text", (".csv", ".tsv", ".txt", ".text"))
    return rows


@contextmanager
def _opened(destination: Path | None) -> Iterator[IO[bytes]]:
    if destination is None:
        yield sys.stdout.buffer
        return
    compress = OPENERS.get(destination.suffix.lower())
    with open_atomically(destination) as file, compress(file, "wb") if compress else nullcontext(file) as out:
        yield out


def _writer(file: IO[bytes], schema: pa.Schema, parquet: bool, tabs: bool) -> Any:
    if parquet:
        from pyarrow.parquet import ParquetWriter

        return ParquetWriter(file, schema)
    from pyarrow.csv import CSVWriter, WriteOptions

    return CSVWriter(file, schema, write_options=WriteOptions(delimiter="\t" if tabs else ","))


def _as_table(columns: Columns, for_spreadsheets: bool) -> pa.Table:
    names = [name for name, _ in columns]
    if len(set(names)) < len(names):
        raise HornbeamError(f"The output would have two columns called {statistics.mode(names)!r}.")
    arrays = [values if isinstance(values, pa.Array) else pa.array(values) for _, values in columns]
    if for_spreadsheets:
        names, arrays = list(map(_as_text, names)), list(map(_without_formulas, arrays))
    return pa.table(arrays, names=names)


def _without_formulas(array: pa.Array) -> pa.Array:
    if array.type not in (pa.string(), pa.large_string()) and not pa.types.is_dictionary(array.type):
        return array
    coded = array.dictionary_encode()
    return pa.array(map(_as_text, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)


def _as_text(text: str) -> str:
    """Text that a spreadsheet will not run as a formula, thanks to an apostrophe before it if need be."""
    return f"'{text}" if FORMULA.match(text) else text
