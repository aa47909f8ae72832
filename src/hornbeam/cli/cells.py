"""From a file's cells to typed columns."""

import re
import unicodedata
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

from hornbeam.cli.source import Source
from hornbeam.cli.spellings import (
    GAPS,
    INFERRED,
    IS_GAP,
    IS_PLAIN_NUMBER,
    LOOKS_LIKE_A_VALUE,
    OPTIONS,
    OUTLINES,
    SPELLINGS,
)
from hornbeam.data.columns import Column, factorise, from_array
from hornbeam.errors import HornbeamError

FEW_LEVELS = 20
NOUNS = {"number": "number", "boolean": "boolean", "datetime": "date", "time": "time", "duration": "duration"}
CASTS = {"TIMESTAMP WITH": "TIMESTAMP", "DECIMAL": "DOUBLE", "HUGEINT": "DOUBLE", "UHUGEINT": "DOUBLE"}
STORED_AS_TEXT = ("VARCHAR", "UUID", "ENUM", "BLOB", "JSON")


class Fit(NamedTuple):
    """A kind of value, and the conventions under which every cell of a column is one."""

    kind: str
    conventions: list[str]


@dataclass(frozen=True)
class Reader:
    source: Source
    chosen: Mapping[str, str | None]  # the convention that the user gave for a kind of value

    def read(
        self, wanted: Mapping[int, str | None], known: Mapping[int, Container[str]] | None = None
    ) -> dict[int, Column]:
        """Read each column as "text" or a kind in `SPELLINGS`; with None, its cells decide.

        A level that is `known` for its column is kept as it is spelt.
        """
        expressions = self._parsers(wanted)
        for position, kind in wanted.items():
            if kind != "text" and not self.source.types[position].startswith(STORED_AS_TEXT):
                expressions[position] = self._as_stored(position)
        texts = [position for position in wanted if position not in expressions]
        values = self._fetch(expressions | dict.fromkeys(texts, "cell::VARCHAR"))
        columns = {position: from_array(values[position]) for position in expressions}
        for position in texts:
            columns[position] = self._levels(values[position], (known or {}).get(position, ()))
        return {position: columns[position] for position in wanted}

    def _parsers(self, wanted: Mapping[int, str | None]) -> dict[int, str]:
        """SQL for each column of text that spells other values."""
        plain = self._plain_numbers(wanted)
        fits = {
            position: self._fit(position, wanted[position]) for position in wanted if position not in plain
        }
        if self._point_is_in_doubt(fits):
            fits |= {position: self._fit(position, "number") for position, point in plain.items() if point}
        expressions = {position: "TRY_CAST(cell AS DOUBLE)" for position in plain}
        for kind in SPELLINGS:
            alike = {position: fit for position, fit in sorted(fits.items()) if fit and fit.kind == kind}
            expressions |= dict.fromkeys(alike, self._settle(kind, alike))
        return expressions

    def _plain_numbers(self, wanted: Mapping[int, str | None]) -> dict[int, bool]:
        """The columns that need only a cast, found in one pass, and whether each has a decimal point."""
        positions = [position for position, kind in wanted.items() if kind in (None, "number")]
        if not positions or not self.source.separator:
            return {}
        tests = f"coalesce(bool_and({IS_PLAIN_NUMBER}), true), bool_or(contains(cell, '.'))"
        found = self.source.first(
            f"SELECT {', '.join(_of(position, tests) for position in positions)} FROM file"
        )
        return {
            position: point
            for position, is_plain, point in zip(positions, found[::2], found[1::2], strict=True)
            if is_plain
        }

    def _point_is_in_doubt(self, fits: Mapping[int, Fit | None]) -> bool:
        other_numbers = any(fit and fit.kind == "number" for fit in fits.values())
        return other_numbers or self.source.separator == ";" or self.chosen.get("number") == ","

    def _fit(self, position: int, wanted: str | None) -> Fit | None:
        """None unless the column is text that spells other values."""
        stored_type = self.source.types[position]
        if wanted == "text" or stored_type != "VARCHAR" or not (wanted or self.source.separator):
            return None
        for kind in self._possible_kinds(position, wanted):
            spellings = self._spellings(kind)
            if conventions := [name for name, sql in spellings.items() if not self._unread(position, [sql])]:
                return Fit(kind, conventions)
        if wanted:
            raise self._unreadable(position, wanted, "as it was in training.")
        self._refuse_stray_text(position)
        return None

    def _possible_kinds(self, position: int, wanted: str | None) -> list[str]:
        """Judged by one cell, because preparing a query for dates takes longer than reading most columns."""
        kinds = INFERRED if wanted is None else ("number", "boolean") if wanted == "number" else (wanted,)
        found = self._find(position, f"NOT {IS_GAP}")
        return [kind for kind in kinds if not found or re.search(OUTLINES[kind], found[1], re.IGNORECASE)]

    def _spellings(self, kind: str) -> dict[str, str]:
        return {name: sql for name, sql in SPELLINGS[kind].items() if self.chosen.get(kind) in (None, name)}

    def _settle(self, kind: str, fits: Mapping[int, Fit]) -> str:
        """The spelling that suits all the columns of one kind. Several may, if they read the same values."""
        spellings = self._spellings(kind)
        for position, fit in fits.items():
            spellings = {name: sql for name, sql in spellings.items() if name in fit.conventions}
            if not spellings:
                raise HornbeamError(
                    f"Column {self.source.names[position]!r} spells a {NOUNS[kind]} in another way than the "
                    "columns before it. Use one way throughout the file."
                )
        # 1.234 can only mean a thousand in the kind of file that separates fields with semicolons.
        doubt = "contains(cell, ',')" if kind == "number" and self.source.separator != ";" else "true"
        for (one, first), (other, second) in combinations(spellings.items(), 2):
            for position in fits:
                if found := self._find(position, f"CASE WHEN {doubt} THEN {first} != {second} END"):
                    raise HornbeamError(
                        f"{self._cell(position, found)}, which can be read in two ways. "
                        f"Give {OPTIONS[kind]} '{one}' or {OPTIONS[kind]} '{other}'."
                    )
        return next(iter(spellings.values()))

    def _refuse_stray_text(self, position: int) -> None:
        """A typing slip or a currency sign must not turn numbers or dates into many categories."""
        distinct, alike = self.source.first(
            f"SELECT count(*), count(*) FILTER ({LOOKS_LIKE_A_VALUE}) "
            f"FROM (SELECT DISTINCT cell {_from(position)} WHERE cell IS NOT NULL)"
        )
        if 2 * alike > distinct > min(FEW_LEVELS, self.source.rows // 2):
            dates = self._find(position, f"coalesce({', '.join(SPELLINGS['datetime'].values())}) IS NOT NULL")
            advice = "unlike most of the column. Correct it, or name the column with --categorical."
            raise self._unreadable(position, "datetime" if dates else "number", advice)

    def _unreadable(self, position: int, kind: str, advice: str) -> HornbeamError:
        spellings = list(self._spellings(kind).values())
        found = self._unread(position, spellings) or max(self._unread(position, [sql]) for sql in spellings)
        return HornbeamError(f"{self._cell(position, found)}, which is not read as a {NOUNS[kind]}, {advice}")

    def _unread(self, position: int, spellings: Sequence[str]) -> tuple[Any, ...]:
        return self._find(
            position, f"CASE WHEN coalesce({', '.join(spellings)}) IS NULL THEN NOT {IS_GAP} END"
        )

    def _find(self, position: int, condition: str) -> tuple[Any, ...]:
        return self.source.first(f"SELECT place, cell {_from(position)} WHERE {condition} LIMIT 1")

    def _cell(self, position: int, found: tuple[Any, ...]) -> str:
        return f"Row {found[0]} of column {self.source.names[position]!r} holds {found[1][:60]!r}"

    def _fetch(self, expressions: Mapping[int, str]) -> dict[int, Any]:
        selected = ", ".join(f"{_of(position, sql)} AS v{position}" for position, sql in expressions.items())
        values = self.source.connection.execute(f"SELECT {selected} FROM cells").fetchnumpy()
        return {position: values[f"v{position}"] for position in expressions}

    def _levels(self, texts: Any, known: Container[str]) -> Column:
        positions, levels = factorise(texts.tolist())
        if self.source.separator:
            levels = [level if level is None or level in known else _tidied(level) for level in levels]
        return Column("c", positions, levels)

    def _as_stored(self, position: int) -> str:
        stored_type = self.source.types[position]
        if stored_type.endswith(("]", ")")) and not stored_type.startswith("DECIMAL"):
            name = self.source.names[position]
            raise HornbeamError(f"Column {name!r} holds nested values, which cannot be used.")
        return next((f"cell::{new}" for old, new in CASTS.items() if stored_type.startswith(old)), "cell")


def _tidied(level: str) -> str | None:
    level = unicodedata.normalize("NFC", level.strip())
    return None if level.lower() in GAPS else level


def _of(position: int, sql: str) -> str:
    return sql.replace("cell", f"c{position}")


def _from(position: int) -> str:
    return f"FROM (SELECT place, c{position} AS cell FROM cells)"
