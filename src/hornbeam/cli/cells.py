"""From a file's cells to typed columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from hornbeam.cli.source import Source
from hornbeam.cli.spellings import (
    INFERRED,
    IS_GAP,
    IS_GAP_AMONG_VALUES,
    LOOKS_LIKE_A_VALUE,
    OPTIONS,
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

    def read(self, wanted: Mapping[int, str | None]) -> dict[int, Column]:
        """Read each column as "text" or a kind in `SPELLINGS`. With None, its cells decide."""
        fits = {position: self._fit(position, kind) for position, kind in wanted.items()}
        spellings = {
            kind: self._settle(kind, {place: fit for place, fit in fits.items() if fit and fit.kind == kind})
            for kind in SPELLINGS
        }
        columns = {}
        for position, fit in fits.items():
            if fit:
                columns[position] = from_array(self._fetch(position, spellings[fit.kind]))
            elif wanted[position] == "text" or self.source.types[position].startswith(STORED_AS_TEXT):
                columns[position] = self._text(position)
            else:
                columns[position] = self._stored(position)
        return columns

    def _fit(self, position: int, wanted: str | None) -> Fit | None:
        """None unless the column is text that spells other values."""
        stored_type = self.source.types[position]
        if wanted == "text" or stored_type != "VARCHAR" or not (wanted or self.source.separator):
            return None
        for kind in (
            INFERRED if wanted is None else ("number", "boolean") if wanted == "number" else (wanted,)
        ):
            spellings = self._spellings(kind)
            if conventions := [name for name, sql in spellings.items() if not self._unread(position, [sql])]:
                return Fit(kind, conventions)
        if wanted:
            raise self._unreadable(position, wanted, "as it was in training.")
        self._refuse_stray_text(position)
        return None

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
            position, f"CASE WHEN coalesce({', '.join(spellings)}) IS NULL THEN NOT {IS_GAP_AMONG_VALUES} END"
        )

    def _find(self, position: int, condition: str) -> tuple[Any, ...]:
        return self.source.first(f"SELECT place, cell {_from(position)} WHERE {condition} LIMIT 1")

    def _cell(self, position: int, found: tuple[Any, ...]) -> str:
        return f"Row {found[0]} of column {self.source.names[position]!r} holds {found[1][:60]!r}"

    def _fetch(self, position: int, expression: str) -> Any:
        return self.source.connection.execute(f"SELECT {expression} AS value {_from(position)}").fetchnumpy()[
            "value"
        ]

    def _text(self, position: int) -> Column:
        text = f"CASE WHEN NOT {IS_GAP} THEN nfc_normalize(trim(cell)) END"
        spelt = self.source.separator is not None
        values = self._fetch(position, text if spelt else "cell::VARCHAR")
        return Column("c", *factorise(np.ma.asarray(values).tolist()))

    def _stored(self, position: int) -> Column:
        stored_type = self.source.types[position]
        if stored_type.endswith(("]", ")")) and not stored_type.startswith("DECIMAL"):
            raise HornbeamError(
                f"Column {self.source.names[position]!r} holds nested values, which cannot be used."
            )
        cast = next((f"::{new}" for old, new in CASTS.items() if stored_type.startswith(old)), "")
        return from_array(self._fetch(position, f"cell{cast}"))


def _from(position: int) -> str:
    return f"FROM (SELECT place, c{position} AS cell FROM cells)"
