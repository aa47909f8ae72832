"""Keeping a table's values in pages of our own, so that its source need not be read again."""

from collections.abc import Hashable, Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np

from hornbeam.data.pages.page_files import PageFiles
from hornbeam.data.pages.paged_table import PagedTable, copied
from hornbeam.data.table import Table
from hornbeam.runtime import Array


def _arrays(table: Table) -> dict[Hashable, Array]:
    values = {field.name: getattr(table, field.name) for field in fields(table)}
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def _with_arrays(table: Table, arrays: dict[Any, Array]) -> Table:
    return replace(table, **arrays)  # type: ignore[arg-type]


def keep_values(table: PagedTable) -> PagedTable:
    """The same table, read from wherever its `storage` says."""
    if not table.storage.prefixes:
        return replace(table, read=[copied(page) for _, page in table].__iter__)
    shells: list[tuple[Table, dict[Hashable, int]]] = []  # each page without its cells, and their counts
    files, bytes_so_far = PageFiles(table.storage), 0
    with files.being_written():
        for rows, page in table:
            arrays = _arrays(page)
            bytes_so_far += sum(array.nbytes for array in arrays.values())
            files.append(arrays, expected_bytes=bytes_so_far * table.rows / max(rows.stop, 1))
            shell = _with_arrays(page, {name: array[:0].copy() for name, array in arrays.items()})
            shells.append((shell, {name: len(array) for name, array in arrays.items()}))

    def read() -> Iterator[Table]:
        room = np.empty(0, np.uint8)  # reused, since fresh memory costs more than the read itself
        for number, (shell, counts) in enumerate(shells):
            arrays = {name: np.empty(counts[name], array.dtype) for name, array in _arrays(shell).items()}
            room = room if len(room) >= arrays["values"].nbytes else arrays["values"].view(np.uint8)
            arrays["values"] = room[: arrays["values"].nbytes].view(shell.values.dtype)
            files.read_ahead(number + 1, counts)
            files.read(number, arrays)
            yield _with_arrays(shell, arrays)

    return replace(table, read=read)
