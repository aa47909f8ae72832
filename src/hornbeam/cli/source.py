"""A CSV or Parquet file, loaded into DuckDB.

SQL knows the columns only as c0, c1, ... and the path only as a parameter, so no name is part of a query.
"""

import glob
import re
import statistics
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb

from hornbeam.cli.database import connect, summary
from hornbeam.errors import HornbeamError, suggestion, warn

BLANKS = ' ,;|"\t\r\n'
ONE_FILE = "hive_partitioning = false"
CSV = """$path, encoding = $encoding, skip = $skip, header = false, all_varchar = true,
    quote = '"', escape = '"', comment = '', ignore_errors = true"""
SNIFF = f"SELECT Delimiter, Columns FROM sniff_csv({CSV})"
READ = f"FROM read_csv({CSV}, store_rejects = true, {ONE_FILE})"
TOP_LINES = f"""FROM read_csv($path, encoding = $encoding, auto_detect = false, columns = {{line: 'VARCHAR'}},
    delim = chr(1), quote = '', header = false, strict_mode = false, {ONE_FILE}) LIMIT 50"""
FIRST_REJECT = (
    "SELECT line, error_message FROM reject_errors WHERE trim(csv_line, ?) != '' ORDER BY line LIMIT 1"
)
ENCODING_ADVICE = " If the file is not UTF-8, give --encoding."
SNIFFING_ADVICE = " Check that its quotes are closed, and that all its lines end in the same way."


@dataclass(frozen=True)
class Source:
    path: Path
    connection: (
        duckdb.DuckDBPyConnection
    )  # its view `cells` has the columns, and `place`, which counts the rows
    names: dict[int, str]  # by position, for the columns that have one
    types: list[str]  # DuckDB's
    separator: str | None = None  # None unless the file is text

    @cached_property
    def rows(self) -> int:
        return int(self.first("SELECT count(*) FROM cells")[0])

    def first(self, query: str, *parameters: Any) -> tuple[Any, ...]:
        return self.connection.execute(query, parameters).fetchone() or ()

    def find(self, name: str) -> int:
        """The column of that name, or failing that, the one whose name differs only in case or spacing."""
        for same in (str, folded):
            matches = [position for position, other in self.names.items() if same(other) == same(name)]
            if len(matches) > 1:
                raise HornbeamError(f"{self.path} has more than one column called {name!r}.")
            if matches:
                return matches[0]
        shown = ", ".join(repr(other[:40]) for other in list(self.names.values())[:10])
        advice = suggestion(name, self.names.values()) or f" Its first columns are {shown}."
        advice += SNIFFING_ADVICE if self.separator and len(self.types) == 1 else ""
        raise HornbeamError(f"{self.path} has no column {name!r}.{advice}")


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def open_source(path: Path, expected: Collection[str], encoding: str) -> Source:
    """Load the file. The header is the line, near the top, that holds most of the `expected` names."""
    if not path.is_file():
        raise HornbeamError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    with path.open("rb") as file:
        start = file.read(4)
    try:
        source = _open_parquet(path) if start == b"PAR1" else _open_text(path, expected, encoding)
    except duckdb.Error as error:
        if "unicode" in str(error).lower():
            raise HornbeamError(f"{path} is not {encoding} text. Give its --encoding.") from error
        if "sniffing" in str(error):
            raise HornbeamError(f"{path} cannot be split into columns.{SNIFFING_ADVICE}") from error
        raise HornbeamError(f"{path} cannot be read: {summary(error)}") from error
    if not source.rows:
        raise HornbeamError(f"{path} has no rows.")
    return source


def _literal_path(path: Path) -> str:
    """DuckDB takes a path as a pattern, and one with a scheme as a URL."""
    return glob.escape(str(path.absolute()))


def _open_parquet(path: Path) -> Source:
    connection = connect()
    connection.execute(f"CREATE TABLE file AS FROM read_parquet(?, {ONE_FILE})", [_literal_path(path)])
    file = connection.table("file")
    names, types = dict(enumerate(file.columns)), [str(kind) for kind in file.types]
    connection.execute(
        f"CREATE VIEW cells AS FROM file AS renamed({_aliases(len(types))}) SELECT rowid + 1 AS place, *"
    )
    return Source(path, connection, names, types)


def _open_text(path: Path, expected: Collection[str], encoding: str) -> Source:
    connection = connect()
    options: dict[str, Any] = {"path": _literal_path(path), "encoding": encoding}
    top = [line or "" for (line,) in connection.execute(TOP_LINES, options).fetchall()]
    if not any(line.strip(BLANKS) for line in top):
        raise HornbeamError(f"{path} is empty.")
    options["skip"] = _header_line(top, expected)
    if options["skip"]:
        warn(f"Took line {options['skip'] + 1} as the header, and skipped what is above it.")
    [(separator, described)] = connection.execute(SNIFF, options).fetchall()
    connection.execute(f"CREATE TABLE file({_aliases(len(described))}) AS {READ}", options)
    for line, fault in connection.execute(FIRST_REJECT, [BLANKS]).fetchall():
        advice = ENCODING_ADVICE if "unicode" in fault.lower() else ""
        raise HornbeamError(f"Line {line} of {path} does not fit the table. {fault.strip(' .')}.{advice}")
    header = [(cell or "").strip() for cell in connection.execute("FROM file LIMIT 1").fetchone() or ()]
    connection.execute("CREATE VIEW cells AS FROM file SELECT rowid AS place, *")
    names = {position: name for position, name in enumerate(header) if name}
    source = Source(path, connection, names, ["VARCHAR"] * len(described), separator)
    _keep_only_data(source)
    return source


def _keep_only_data(source: Source) -> None:
    width = len(source.types)
    source.first("DELETE FROM file WHERE rowid = 0")
    if empty := source.first(f"DELETE FROM file WHERE coalesce({_aliases(width)}) IS NULL")[0]:
        warn(f"Skipped {empty:,} empty rows.")
    for position in sorted(set(range(width)) - source.names.keys()):
        if source.first(f"SELECT count(c{position}) FROM file")[0]:
            warn(f"Skipped column {position + 1}, which has no name.")


def _header_line(top: list[str], expected: Collection[str]) -> int:
    """The first of the lines with most expected names, passing over any much shorter than the rest."""

    def pieces(text: str) -> list[str]:
        return [piece for piece in map(folded, re.split(r'[,;|\t"]', text)) if piece]

    wanted = {piece for name in expected for piece in pieces(name)}
    lines = [pieces(line) for line in top]
    usual = statistics.median(len(line) for line in lines if line)
    scores = [(len(wanted.intersection(line)), 2 * len(line) > usual) for line in lines]
    return scores.index(max(scores))


def _aliases(width: int) -> str:
    return ", ".join(f"c{position}" for position in range(width))
