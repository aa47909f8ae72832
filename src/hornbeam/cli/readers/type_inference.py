"""What the sniffer leaves open: text that spells other values, the decimal mark and the order of dates.

Both functions look at the table `cells(name, cell)`, which holds columns' distinct cells, less gaps.
"""

from collections.abc import Collection
from itertools import combinations

from duckdb import DuckDBPyConnection

from hornbeam.cli.readers.cell_formats import SPELLINGS, are_mostly_values
from hornbeam.cli.readers.database import literal
from hornbeam.data.readers.text_columns import FEW_LEVELS
from hornbeam.errors import HornbeamError

INFERRED = ("boolean", "number", "datetime", "time")
OPTIONS = {"number": "--decimal", "datetime": "--date-order"}


class AmbiguousColumn(HornbeamError):
    """A fault that may come of having judged these columns by their first rows."""

    def __init__(self, message: str, columns: Collection[str]) -> None:
        super().__init__(message)
        self.columns = set(columns)


def kinds_of_text(connection: DuckDBPyConnection, rows: int) -> dict[str, str]:
    """Each column's kind. Many numbers or dates keep theirs despite stray text, which reading refuses."""
    # DuckDB would read a code such as 2024_1 as a number.
    readable = ", ".join(
        f"count(coalesce({', '.join(SPELLINGS[kind].values())})) FILTER (NOT contains(cell, '_'))"
        for kind in INFERRED
    )
    query = f"SELECT name, count(*), min_by(cell, hash(cell), 1000), {readable} FROM cells GROUP BY name"
    kinds = {}
    for name, distinct, examples, *counts in connection.execute(query).fetchall():
        most = max(counts)
        many = distinct > min(FEW_LEVELS, rows // 2)
        if most == distinct or (many and 2 * most > distinct):
            kinds[name] = INFERRED[counts.index(most)]
        else:
            kinds[name] = "number" if many and are_mostly_values(examples) else "text"
    return kinds


def convention(
    connection: DuckDBPyConnection, kind: str, columns: list[str], plain_first: bool
) -> str | None:
    """The decimal mark or order of dates that reads most cells of these columns.

    Two that read as many must read the same values.
    """
    spellings = SPELLINGS[kind]
    cells = f"FROM cells WHERE list_contains([{', '.join(map(literal, columns))}], name)"
    readable = ", ".join(f"count({sql})" for sql in spellings.values())
    [counts] = connection.execute(f"SELECT {readable} {cells}").fetchall()
    best = [name for name, count in zip(spellings, counts, strict=True) if count == max(counts)]
    if best[0] is None and plain_first:
        return None
    for one, other in combinations(filter(None, best), 2):
        query = f"SELECT name, cell {cells} AND {spellings[one]} != {spellings[other]} ORDER BY ALL LIMIT 1"
        if ambiguous := connection.execute(query).fetchall():
            [(name, cell)] = ambiguous
            raise AmbiguousColumn(
                f"Column {name!r} holds {cell!r}, which can be read in two ways. "
                f"Give {OPTIONS[kind]} '{one}' or {OPTIONS[kind]} '{other}'.",
                columns,
            )
    return best[0]
