"""From batches of rows, as the user cuts them, to one table in pages, with its schema and targets."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np

from hornbeam.data.pages.paged_table import PagedTable, Storage, copied, join, some_rows
from hornbeam.data.readers.categories import sorted_levels
from hornbeam.data.readers.conform import column_order, conform
from hornbeam.data.readers.containers import read_table
from hornbeam.data.readers.vectors import read_ids, read_numbers
from hornbeam.data.schema import MAX_CELLS_ALONG_AXIS, Schema
from hornbeam.data.table import Dense, Sparse, Table
from hornbeam.data.targets import read_base_margin, read_targets
from hornbeam.errors import HornbeamError
from hornbeam.runtime import Array
from hornbeam.runtime.communicator import LOCAL, Communicator
from hornbeam.system.libraries import xxhash

PAGE_CELLS = 2**24
MIN_PAGE_ROWS, MAX_PAGE_ROWS = 2**12, 2**18
PAGES_PER_THREAD, MIN_SHARED_ROWS = 2, 2**15


class Batch(NamedTuple):
    """It may be overwritten by the next one."""

    table: Table
    schema: Schema
    fields: dict[str, Array]  # from `read_fields`
    # For an object array that was read as numbers: reads it again, with any text as categories.
    read_as_text: Callable[[], tuple[Table, Schema]] | None = None

    def as_text(self) -> "Batch":
        return self if self.read_as_text is None else Batch(*self.read_as_text(), self.fields)


def read_batch(data: Any, options: dict[str, Any], given: dict[str, Any]) -> Batch:
    """`options` are for `read_table`, and `given` for `read_fields`."""
    table, schema = read_table(data, **options)
    was_parsed = type(data) is np.ndarray and data.dtype == object and not (schema.levels or schema.times)
    return Batch(
        table=table,
        schema=schema,
        fields=read_fields(table.rows, **given),
        read_as_text=partial(read_table, data, parse_numbers=False, **options) if was_parsed else None,
    )


def read_fields(rows: int, **given: Any) -> dict[str, Array]:
    """A batch's arguments to `read_targets`, in a form that can be joined end to end."""
    fields = {
        name: read_ids(name, value).copy() if name == "qid" else read_numbers(name, value)
        for name, value in given.items()
        if value is not None
    }
    if "base_margin" in fields:
        fields["base_margin"] = read_base_margin(fields["base_margin"], rows).T
    if fields.keys() & {"group", "qid"}:
        queries = read_targets(rows, group=fields.get("group"), qid=fields.get("qid")).query_of_row()
        if "weight" in fields and fields["weight"].shape[:1] == (queries.max(initial=-1) + 1,):
            fields["weight"] = fields["weight"][queries]
    for name, values in fields.items():
        if name != "group" and values.shape[:1] != (rows,):
            raise HornbeamError(f"{name} has the shape {values.shape}, but the batch has {rows} rows.")
    return {name: values.ravel() if values.shape[1:] == (1,) else values for name, values in fields.items()}


class _Outline(NamedTuple):
    """What some batches amount to."""

    schema: Schema
    absent: float | None
    shapes: dict[str, tuple[int, ...]]  # of one row of each field
    rows: int
    cells: int
    has_parsed_text: bool


def _outline(batch: Batch) -> _Outline:
    table, shapes = batch.table, {name: values.shape[1:] for name, values in batch.fields.items()}
    absent = table.absent if isinstance(table, Sparse) else None
    has_parsed_text = batch.read_as_text is not None
    return _Outline(
        replace(batch.schema, declared={}), absent, shapes, table.rows, len(table.values), has_parsed_text
    )


def _join_outlines(one: _Outline | None, other: _Outline | None) -> _Outline | None:
    if one is None or other is None:
        return one or other
    if (one.absent is None) != (other.absent is None):
        raise HornbeamError("Some batches are sparse and some are dense. Make them all one or the other.")
    for name, _ in sorted(one.shapes.items() ^ other.shapes.items()):
        raise HornbeamError(f"{name} must come with every batch or with none, and with as many columns.")
    schema = _join_schemas(one.schema, other.schema)
    return one._replace(
        schema=schema,
        rows=one.rows + other.rows,
        cells=one.cells + other.cells,
        has_parsed_text=one.has_parsed_text or other.has_parsed_text,
    )


def _join_schemas(one: Schema, other: Schema) -> Schema:
    """A batch in which a column is blank cannot tell its kind. `conform` finds true conflicts later."""
    order = column_order(other.names, other.columns, one, True)
    if one.types == other.types and one.times == other.times and not one.levels and isinstance(order, range):
        return one
    levels, times, types = dict(one.levels), dict(one.times), list(one.types or ["float"] * one.columns)
    for column, source in enumerate(order):
        kind = other.types[source] if other.types else "float"
        if source in other.levels and column in levels:
            if new := other.codes[source].keys() - one.codes[column].keys():
                levels[column] = sorted_levels(new | one.codes[column].keys(), one.label(column))
        elif _evidence(other, source) > _evidence(one, column):
            levels.pop(column, None)
            types[column] = kind
            levels |= {column: other.levels[source]} if source in other.levels else {}
            times |= {column: other.times[source]} if source in other.times else {}
        elif kind != types[column] and other.meaning(source) == one.meaning(column) == "number":
            types[column] = "float"
    return replace(
        one,
        types=tuple(types),
        levels=dict(sorted(levels.items())),
        times=times,
        text_rows=_join_text_rows(one, other, order),
    )


def _join_text_rows(one: Schema, other: Schema, order: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """A column is plain text unless some batch holds it with a categorical type."""
    first, second = dict(one.text_rows), dict(other.text_rows)
    joined = []
    for column, source in enumerate(order):
        declared_in_one = column not in first and len(one.levels.get(column, ())) > 0
        declared_in_other = source not in second and len(other.levels.get(source, ())) > 0
        rows = first.get(column, 0) + second.get(source, 0)
        if (column in first or source in second) and not (declared_in_one or declared_in_other):
            joined.append((column, rows))
    return tuple(joined)


def _evidence(schema: Schema, column: int) -> int:
    if column in schema.levels and not len(schema.levels[column]):
        return 0
    return 1 if schema.meaning(column) == "number" else 2


def _fingerprint(batch: Batch) -> bytes:
    table, schema, digest = batch.table, batch.schema, xxhash.xxh3_128()
    arrays = [table.values] if isinstance(table, Dense) else [table.values, table.column_of, table.row_starts]
    for array in (*arrays, *schema.levels.values(), *batch.fields.values()):
        digest.update(
            repr(array.tolist()).encode() if array.dtype.kind in "OMm" else np.ascontiguousarray(array)
        )
    digest.update(repr((table.rows, schema.names, schema.types)).encode())
    return digest.digest()


def _checked(batches: Iterable[Batch], fingerprints: list[bytes]) -> Iterator[Batch]:
    for number, (batch, expected) in enumerate(zip_longest(batches, fingerprints)):
        if batch is None or expected is None or _fingerprint(batch) != expected:
            fault = "is lacking" if batch is None else "is extra" if expected is None else "differs"
            raise HornbeamError(
                f"The data changed between passes: batch {number} {fault}. After reset(), an iterator must "
                "give the same batches in the same order."
            )
        yield batch


def _page_rows(whole: _Outline, own_rows: int, threads: int) -> int:
    rows = min(max(PAGE_CELLS * whole.rows // max(whole.cells, 1), MIN_PAGE_ROWS), MAX_PAGE_ROWS)
    return min(rows, max(own_rows // (PAGES_PER_THREAD * threads), MIN_SHARED_ROWS)) if threads > 1 else rows


def _paginate(tables: Iterable[Table], fewest_rows: float, most_rows: float) -> Iterator[Table]:
    held: list[Table] = []
    held_rows = 0
    for table in tables:
        pieces = math.ceil(table.rows / most_rows)
        for first, end in pairwise(table.rows * piece // max(pieces, 1) for piece in range(pieces + 1)):
            piece, held_rows = some_rows(table, first, end), held_rows + end - first
            if held_rows < fewest_rows:
                held.append(copied(piece))
            else:
                page, held, held_rows = join([*held, piece]), [], 0
                yield page
    if held:
        yield join(held)


def scan_batches(
    batches: Callable[[], Iterable[Batch]],
    storage: Storage,
    threads: int,
    *,
    least_page_cells: int | None = None,
    communicator: Communicator = LOCAL,
    steady: bool = False,
) -> tuple[PagedTable, Schema, dict[str, Array]]:
    """Read the batches once. The table reads them again and, unless they are `steady`, checks them."""
    own, blank, fingerprints = None, None, []
    parts: list[dict[str, Array]] = []
    for batch in batches():
        fingerprints.append(b"" if steady else _fingerprint(batch))
        if batch.table.rows:
            own = _join_outlines(own, _outline(batch))
            parts.append(batch.fields)
        else:
            blank = _outline(batch)
    whole = communicator.allreduce(own, _join_outlines) or communicator.allreduce(
        blank, lambda one, other: one or other
    )
    if whole is None:
        raise HornbeamError("The data has no batches.")
    if whole.has_parsed_text and (whole.schema.levels or whole.schema.times):
        # Text in object arrays is numbers only if all of it spells numbers, in every batch.
        return scan_batches(
            lambda: map(Batch.as_text, batches()),
            storage,
            threads,
            least_page_cells=least_page_cells,
            communicator=communicator,
            steady=steady,
        )
    schema, rows = whole.schema, own.rows if own else 0
    if rows > MAX_CELLS_ALONG_AXIS:
        raise HornbeamError(
            f"The data has {rows:,} rows; the limit is {MAX_CELLS_ALONG_AXIS:,} in a process."
        )
    most_rows = _page_rows(whole, rows, threads)
    fewest_rows = (
        most_rows / 2 if least_page_cells is None else least_page_cells * whole.rows / max(whole.cells, 1)
    )

    def read() -> Iterator[Table]:
        again = batches() if steady else _checked(batches(), fingerprints)
        tables = (conform(batch.table, batch.schema, schema) for batch in again if batch.table.rows)
        return _paginate(tables, fewest_rows, max(most_rows, fewest_rows))

    fields = {
        name: np.concatenate([part.pop(name) for part in parts] or [np.empty((0, *shape))])
        for name, shape in whole.shapes.items()
    }
    return PagedTable(read, rows, schema.columns, whole.absent, storage), schema, fields
