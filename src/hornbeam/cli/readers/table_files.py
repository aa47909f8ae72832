"""CSV and Parquet files as batches of typed columns."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from hornbeam.cli.commands.options import ReadOptions
from hornbeam.cli.readers.cell_formats import IS_GAP, SPELLINGS
from hornbeam.cli.readers.database import connect, literal
from hornbeam.cli.readers.files import Part, naming_faults
from hornbeam.cli.readers.source import SAMPLE_ROWS, Source, folded, open_source, refuse_rejected_lines
from hornbeam.cli.readers.type_inference import OPTIONS, AmbiguousColumn, convention, kinds_of_text
from hornbeam.data.readers.columns import Column
from hornbeam.data.schema import TIMES
from hornbeam.errors import HornbeamError, warn

NOUNS = {
    "text": "category",
    "number": "number",
    "boolean": "boolean",
    "datetime": "date",
    "time": "time",
    "duration": "duration",
}
AS_STORED = {  # for the columns of a Parquet file
    "number": "cell",
    "boolean": "cell",
    "datetime": "epoch_us(cell::TIMESTAMP)",
    "time": "epoch_us(cell::TIME)",
    "duration": "epoch_us(cell)",
}
NUMERIC = {"number", "boolean"}
MIN_BATCH_ROWS = 2048


@dataclass(frozen=True)
class ReadPlan:
    """How to read the columns: as which kinds, and with which decimal mark and order of dates."""

    kinds: dict[str, str]  # by column: "text", or a key of SPELLINGS
    conventions: dict[str, str | None]  # by kind
    inferred: Collection[str]  # the columns whose kind was not given


class TableFiles:
    """A table in one CSV or Parquet file, or in parts whose columns are matched by name."""

    def __init__(
        self, parts: list[Part], expected: Collection[str], reading: ReadOptions, scratch: Path
    ) -> None:
        self._reading = reading
        self._connection = connect(scratch, reading.nthread)
        self._sources = [open_source(self._connection, part, expected, reading, scratch) for part in parts]
        self.first = self._sources[0]
        self._doubted: set[str] = set()

    @property
    def names(self) -> list[str]:
        return list(self.first.names.values())

    def name_of(self, name: str) -> str:
        """The column's name as the file spells it."""
        return self.first.names[self.first.find(name)]

    def check_columns_left_out(self) -> None:
        """Warn of unnamed columns, and refuse any that only a later part has: training would skip them."""
        first = self.first
        unnamed = sorted(set(range(len(first.types))) - first.names.keys()) if first.separator else []
        for position in unnamed:
            query = f"SELECT count(c{position}) FROM (FROM {first.scan} LIMIT {SAMPLE_ROWS})"
            if self._connection.execute(query).fetchall()[0][0]:
                warn(f"Skipped column {position + 1}, which has no name.")
        known = set(map(folded, self.names))
        for source in self._sources[1:]:
            if extra := [name for name in source.names.values() if folded(name) not in known]:
                raise HornbeamError(f"{source.path} has the column {extra[0]!r}, which {first.path} lacks.")

    def categorical_names(self) -> set[str]:
        """The columns that a Parquet file stores with a categorical type, which DuckDB reads as text."""
        if self.first.separator:
            return set()
        from pyarrow import parquet, types

        fields = parquet.read_schema(self.first.path)
        return {field.name for field in fields if types.is_dictionary(field.type)}

    def has_leading_zeros(self, name: str) -> bool:
        """Whether the column's first rows hold text such as 007."""
        position = self.first.find(name)
        if self.first.kinds[position] not in (None, "text"):
            return False
        self._sample_cells([name])
        query = r"FROM cells WHERE regexp_full_match(cell, '0\d+') LIMIT 1"
        return bool(self._connection.execute(query).fetchall())

    def reconsider(self, columns: Collection[str]) -> bool:
        """From now on, judge these columns by all their cells. False if that was done already."""
        fresh = not self._doubted.issuperset(columns)
        self._doubted.update(columns)
        return fresh

    def plan(self, wanted: Mapping[str, str | None]) -> ReadPlan:
        """How to read each column as the wanted kind; with None, as what it holds."""
        first = self.first
        inferred = {name for name, kind in wanted.items() if kind is None}
        found = {name: first.kinds[first.find(name)] for name in wanted}
        spelt = [
            name for name in wanted if wanted[name] != "text" and first.types[first.find(name)] == "VARCHAR"
        ]
        found |= {name: None for name in spelt if name in self._doubted and found[name] != "text"}
        # Only a file with semicolons is likely to mean a thousand by 1.234, unless other cells show it.
        semicolons = first.separator == ";"
        examined = [name for name in spelt if found[name] != "number"]
        rows = self._sample_cells(examined)
        if undecided := [name for name in inferred if found[name] is None]:
            judged = kinds_of_text(self._connection, rows)
            found |= {name: judged.get(name, "number") for name in undecided}
        kinds = {name: wanted[name] or found[name] or "text" for name in wanted}
        conventions = {"number": self._reading.decimal, "datetime": self._reading.date_order}
        for kind in [kind for kind, given in conventions.items() if given is None]:
            columns = [name for name in spelt if kinds[name] == kind]
            if columns and (semicolons or not set(columns).isdisjoint(examined)):
                self._sample_cells(columns)
                try:
                    conventions[kind] = convention(self._connection, kind, columns, not semicolons)
                except AmbiguousColumn as doubt:
                    if self.reconsider(doubt.columns):
                        return self.plan(wanted)
                    if inferred.issuperset(doubt.columns):
                        advised = f"{doubt} If it is a code, use --categorical."
                        raise AmbiguousColumn(advised, doubt.columns) from None
                    raise
        return ReadPlan(kinds, dict(conventions), inferred)

    def _sample_cells(self, names: Sequence[str]) -> int:
        """Fill the table `cells` from the first rows, or for a doubted column, from all. Count the former."""
        self._connection.execute("CREATE OR REPLACE TABLE cells(name VARCHAR, cell VARCHAR)")
        doubted = [name for name in names if name in self._doubted]
        rows = 0
        for source in self._sources:
            with naming_faults(source.path):
                if names and rows < SAMPLE_ROWS:
                    sample = f"(FROM {source.scan} LIMIT {SAMPLE_ROWS})"
                    rows += self._connection.execute(f"SELECT count(*) FROM {sample}").fetchall()[0][0]
                    self._add_cells(source, sample, names)
                if doubted:
                    self._add_cells(source, source.scan, doubted)
        return rows

    def _add_cells(self, source: Source, scan: str, names: Sequence[str]) -> None:
        cells = ", ".join(f"trim(c{source.find(name)}::VARCHAR)" for name in names)
        labels = ", ".join(map(literal, names))
        pairs = f"SELECT unnest([{labels}]) AS name, unnest([{cells}]) AS cell FROM {scan}"
        self._connection.execute(f"INSERT INTO cells FROM ({pairs}) WHERE NOT {IS_GAP} EXCEPT FROM cells")

    def batches(
        self, plan: ReadPlan, carried: Sequence[str] = ()
    ) -> Iterator[tuple[dict[str, Column], list[pa.Array]]]:
        """The planned columns, and the `carried` ones as Arrow arrays, just as the file has them."""
        rows = max(self._reading.batch_cells // max(len(plan.kinds), 1), MIN_BATCH_ROWS)
        empty = 0
        for source in self._sources:
            selected = [_selected(source, name, plan) for name in plan.kinds]
            selected += [f"c{source.find(name)}" for name in carried]
            own = ", ".join(f"c{at}" for at, name in source.names.items() if source.kinds[at] != "nested")
            selected.append(f"coalesce({own}) IS NOT NULL" if source.separator else "true")
            listed = ", ".join(f"{sql} AS v{index}" for index, sql in enumerate(selected))
            done = 0
            with naming_faults(source.path):
                query = self._connection.sql(f"SELECT {listed} FROM {source.scan}")
                for batch in query.to_arrow_reader(rows):
                    for (name, kind), array in zip(plan.kinds.items(), batch.columns, strict=False):
                        if kind != "text" and array.null_count:
                            row = done + array.is_null().to_pylist().index(True)
                            raise self._stray(source, name, row, plan)
                    done += len(batch)
                    filled = batch.columns[-1]
                    empty += filled.false_count
                    arrays = (batch.filter(filled) if filled.false_count else batch).columns
                    if filled.true_count:
                        columns = map(_column, arrays, plan.kinds.values())
                        yield dict(zip(plan.kinds, columns, strict=True)), arrays[len(plan.kinds) : -1]
                refuse_rejected_lines(self._connection, source)
        if empty:
            warn(f"Skipped {empty:,} empty {'row' if empty == 1 else 'rows'}.")

    def _stray(self, source: Source, name: str, row: int, plan: ReadPlan) -> AmbiguousColumn:
        """The error for a cell that is not of its column's kind."""
        query = f"SELECT c{source.find(name)}::VARCHAR FROM {source.scan} LIMIT 1 OFFSET {row}"
        [(cell,)] = self._connection.cursor().execute(query).fetchall()
        kind = plan.kinds[name]
        advice = f", or give {OPTIONS[kind]}" if kind in OPTIONS else ""
        if name in plan.inferred:
            advice += ", or name the column with --categorical or --ignore"
        return AmbiguousColumn(
            f"Row {row + 1} of {source.path} holds {cell[:60]!r} in column {name!r}, which is not read as a "
            f"{NOUNS[kind]}. Correct it{advice}.",
            [name],
        )


def _selected(source: Source, name: str, plan: ReadPlan) -> str:
    """SQL that gives text as it is, and any other value as a number: NaN for a gap, NULL if it is unfit."""
    position = source.find(name)
    kind = plan.kinds[name]
    stored = source.kinds[position] or "text"
    if stored == "nested":
        raise HornbeamError(f"Column {name!r} holds nested values. Leave it out with --ignore.")
    if kind == "text":
        return f"c{position}::VARCHAR"
    if source.types[position] != "VARCHAR" and (stored == kind or {stored, kind} <= NUMERIC):
        width = "FLOAT" if source.types[position] == "FLOAT" else "DOUBLE"
        return f"coalesce({AS_STORED[stored].replace('cell', f'c{position}')}::{width}, 'nan'::{width})"
    # A model does not tell numbers from booleans that had gaps.
    kinds = ("number", "boolean") if kind in NUMERIC and not kind == stored == "number" else (kind,)
    spellings = ", ".join(SPELLINGS[each][plan.conventions.get(each)] for each in kinds)
    cell = f"c{position}" if source.types[position] == "VARCHAR" else f"c{position}::VARCHAR"
    return f"coalesce({spellings}, CASE WHEN {IS_GAP} THEN 'nan'::DOUBLE END)".replace("cell", cell)


def _column(array: pa.Array, kind: str) -> Column:
    """The column of an array that `_selected` asked for."""
    # Arrow's own way to NumPy imports pandas, which takes longer than reading most files.
    if kind == "text":
        coded = array.dictionary_encode(null_encoding="encode")
        return Column("c", np.from_dlpack(coded.indices), coded.dictionary.to_pylist())
    values = np.from_dlpack(array)
    if kind in TIMES:
        whole, fraction = np.divmod(values, 10**6)  # as `data.readers.times` does, to get the same bits
        return Column(kind, whole + fraction / 10**6)
    return Column("i" if kind == "boolean" else "float", values)
