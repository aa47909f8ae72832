"""One CSV or Parquet file as a DuckDB query. DuckDB's sniffer finds a text file's separator and types.

SQL knows the columns only as c0, c1, ..., so no name is part of a query.
"""

import glob
import re
import shutil
import statistics
import tempfile
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection

from hornbeam.cli.commands.options import ReadOptions
from hornbeam.cli.readers.cell_formats import GAPS_AMONG_VALUES
from hornbeam.cli.readers.database import literal
from hornbeam.cli.readers.files import SPLITTING_ADVICE, Part, naming_faults
from hornbeam.data.readers.times import TICKS_PER_SECOND
from hornbeam.errors import HornbeamError, suggestion, warn
from hornbeam.system.once import once

SAMPLE_ROWS = 2048
TOP_LINES = 50
BLANKS = ' ,;|"\t\r\n'
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": None, ".xz": None}  # None: DuckDB lacks it
# DuckDB would accept such a file although it was cut short.
UNCHECKED_COMPRESSIONS = (".zst", ".gz") if duckdb.__version__.startswith("1.") else (".zst",)
# Left to itself, the sniffer takes rows that start with # for comments, and yes and no for booleans.
DIALECT = """quote = '"', escape = '"', comment = '', hive_partitioning = false, ignore_errors = true"""
SNIFFING = f"""header = true, sample_size = {SAMPLE_ROWS}, nullstr = {list(GAPS_AMONG_VALUES)},
    auto_type_candidates = ['DOUBLE', 'TIME', 'DATE', 'TIMESTAMP', 'VARCHAR']"""
KINDS = {  # by a pattern for DuckDB's type
    "nested": r".*\]|(STRUCT|MAP|UNION|VARIANT).*",
    "number": r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|FLOAT|DOUBLE|DECIMAL.*",
    "boolean": "BOOLEAN",
    "datetime": "DATE|TIMESTAMP.*",
    "time": "TIME.*",
    "duration": "INTERVAL",
    "text": ".*",
}


@dataclass(frozen=True)
class Source:
    """One file, opened: how to query it, and the names and kinds of its columns."""

    path: Path
    scan: str  # what a query reads from
    names: dict[int, str]  # by position, for the columns that have one
    types: list[str]  # of the query's columns, so VARCHAR throughout a text file
    kinds: list[str | None]  # None for text that may yet spell other values
    separator: str | None = None  # None unless the file is text

    @once
    def _by_folded_name(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in self.names.items():
            positions.setdefault(folded(name), []).append(position)
        return positions

    def find(self, name: str) -> int:
        """The column of that name, or failing that, the one whose name differs only in case or spacing."""
        alike = self._by_folded_name.get(folded(name), [])
        for matches in ([position for position in alike if self.names[position] == name], alike):
            if len(matches) > 1:
                raise HornbeamError(f"{self.path} has more than one column called {name!r}.")
            if matches:
                return matches[0]
        shown = ", ".join(repr(other[:40]) for other in islice(self.names.values(), 10))
        advice = suggestion(name, self.names.values()) or f" Its first columns are {shown}."
        if self.separator and len(self.types) == 1:
            advice += f" {SPLITTING_ADVICE}"
        elif self.separator and any(re.search("[;|\t]", other) for other in self.names.values()):
            advice += f" It was split at {self.separator!r}. If that is wrong, give --separator."
        raise HornbeamError(f"{self.path} has no column {name!r}.{advice}")


def folded(text: str) -> str:
    """Text in a form that ignores case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def is_parquet(part: Part) -> bool:
    with naming_faults(part.path), part.path.open("rb") as file:
        return file.read(4) == b"PAR1"


def open_source(
    connection: DuckDBPyConnection, part: Part, expected: Collection[str], reading: ReadOptions, scratch: Path
) -> Source:
    """Open one file. A text file's header is the line near the top with most of the `expected` names."""
    with naming_faults(part.path):
        if is_parquet(part):
            source = _open_parquet(connection, part.path)
        else:
            source = _open_text(connection, part, expected, reading, scratch)
    for name, value in part.partition.items():
        if name not in source.names.values():
            source = _with_constant(source, name, value)
    return source


def refuse_rejected_lines(connection: DuckDBPyConnection, source: Source) -> None:
    """Refuse the first line that did not fit in the last scan, which passed over it."""
    filled = f"trim(csv_line, {literal(BLANKS)}) != ''"
    query = f"SELECT line, error_message FROM reject_errors WHERE {filled} ORDER BY line LIMIT 1"
    if source.separator and (rejected := connection.execute(query).fetchall()):
        [(line, fault)] = rejected
        advice = " If the file is not UTF-8, give --encoding." if "unicode" in fault.lower() else ""
        raise HornbeamError(
            f"Line {line} of {source.path} does not fit the table. {fault.strip(' .')}.{advice}"
        )


def _open_parquet(connection: DuckDBPyConnection, path: Path) -> Source:
    from pyarrow.parquet import read_schema

    schema = read_schema(path)
    selected = []
    for at, kind in enumerate(schema.types):
        cell = f"#{at + 1}"
        if pa.types.is_duration(kind):  # DuckDB sees only its ticks
            cell = f"to_microseconds(({cell} * {10**6 / TICKS_PER_SECOND[kind.unit]}::DOUBLE)::BIGINT)"
        selected.append(f"{cell} AS c{at}")
    scan = f"(SELECT {', '.join(selected)} FROM read_parquet({_location(path)}, hive_partitioning = false))"
    names = {at: name for at, name in enumerate(schema.names) if not name.startswith("__index_level_")}
    types = list(map(str, connection.sql(f"FROM {scan}").types))
    return Source(path=path, scan=scan, names=names, types=types, kinds=list(map(_kind, types)))


def _open_text(
    connection: DuckDBPyConnection, part: Part, expected: Collection[str], reading: ReadOptions, scratch: Path
) -> Source:
    with part.open(reading.encoding) as file:
        top = list(islice(file, TOP_LINES))
        line_ends = getattr(file, "newlines", None)
        while part.path.suffix.lower() in UNCHECKED_COMPRESSIONS and file.read(2**20):
            pass
    if not any(line.strip(BLANKS + "\ufeff") for line in top):
        raise HornbeamError(f"{part.path} is empty.")
    skip = reading.skip
    if skip is None and (skip := _header_line(top, expected)):
        warn(f"Took line {skip + 1} of {part.path} as the header, and skipped what is above it.")
    path = part.path
    compression = COMPRESSIONS.get(part.path.suffix.lower(), "none")
    if reading.encoding != "utf-8" or compression is None or isinstance(line_ends, tuple):
        path = _plain_copy(part, reading.encoding, scratch)
        compression = "none"
    options = f"{_location(path)}, compression = '{compression}', skip = {skip}, {DIALECT}"
    given = f", delim = {literal(reading.separator)}" if reading.separator else ""
    sniff = f"SELECT Delimiter, Columns FROM sniff_csv({options}, {SNIFFING}{given})"
    [(separator, sniffed)] = connection.execute(sniff).fetchall()
    # Cells are read as text, because DuckDB's own options turn 1,5 into 15 and guess at 01/02/24.
    columns = ", ".join(f"c{position}: 'VARCHAR'" for position in range(len(sniffed)))
    options += f", delim = {literal(separator)}, auto_detect = false, columns = {{{columns}}}"
    header = connection.execute(f"FROM read_csv({options}, header = false) LIMIT 1").fetchall()[:1] or [()]
    names = {position: name.strip() for position, name in enumerate(header[0]) if name and name.strip()}
    kinds = [None if column["type"] == "VARCHAR" else _kind(column["type"]) for column in sniffed]
    scan = f"read_csv({options}, header = true, store_rejects = true)"
    types = ["VARCHAR"] * len(kinds)
    return Source(path=part.path, scan=scan, names=names, types=types, kinds=kinds, separator=separator)


def _plain_copy(part: Part, encoding: str, scratch: Path) -> Path:
    """The text as DuckDB needs it: UTF-8, with one kind of line end."""
    with (
        part.open(encoding) as text,
        tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=scratch, delete=False) as copy,
    ):
        shutil.copyfileobj(text, copy)
    return Path(copy.name)


def _header_line(top: list[str], expected: Collection[str]) -> int:
    """The first of the lines with most expected names, passing over any much shorter than the rest.

    The sniffer misses a title that a spreadsheet has padded with separators.
    """

    def pieces(text: str) -> list[str]:
        return [piece for piece in map(folded, re.split('[,;|\t"\ufeff]', text)) if piece]

    wanted = {piece for name in expected for piece in pieces(name)}
    lines = [pieces(line) for line in top]
    usual = statistics.median(len(line) for line in lines if line)
    full = [2 * len(line) > usual for line in lines]
    for separator in ",;|\t":  # decimal commas and free text make rows seem longer than their header
        rows = [re.sub('"[^"]*"', "quoted", line).split(separator) for line in top]
        width = statistics.median(len(row) for row, line in zip(rows, lines, strict=True) if line)
        for at, row in enumerate(rows):
            full[at] |= 1 < len(row) == width < 2 * sum(bool(cell.strip()) for cell in row)
    scores = [(fits, len(wanted.intersection(line))) for fits, line in zip(full, lines, strict=True)]
    return scores.index(max(scores))


def _with_constant(source: Source, name: str, value: str) -> Source:
    """The source with a further column of one value, which a folder's name gave."""
    position = len(source.types)
    cell = "NULL::VARCHAR" if value == "__HIVE_DEFAULT_PARTITION__" else literal(value)
    return replace(
        source,
        scan=f"(SELECT *, {cell} AS c{position} FROM {source.scan})",
        names=source.names | {position: name},
        types=[*source.types, "VARCHAR"],
        kinds=[*source.kinds, None],
    )


def _kind(duckdb_type: str) -> str:
    return next(kind for kind, pattern in KINDS.items() if re.fullmatch(pattern, duckdb_type, re.DOTALL))


def _location(path: Path) -> str:
    """A path as SQL. It is escaped and absolute, or DuckDB would take it for a pattern or a URL."""
    return literal(glob.escape(str(path.absolute())))
