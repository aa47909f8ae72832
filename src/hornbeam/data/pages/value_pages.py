"""Keeping a table's values in pages of our own, so that its source need not be read again."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hornbeam.data.pages.page_files import PageFiles
from hornbeam.data.pages.paged_table import PagedTable, copied
from hornbeam.data.table import Table, arrays_of, map_arrays


def keep_values(table: PagedTable) -> PagedTable:
    """The same table, read from wherever its `storage` says."""
    if not table.storage.prefixes:
        return replace(table, read=[copied(page) for _, page in table].__iter__)
    shells: list[Table] = []  # for each page, one whose arrays have its sizes and types but take no memory
    files = PageFiles(table.storage)
    bytes_so_far = 0
    with files.being_written():
        for rows, page in table:
            bytes_so_far += sum(array.nbytes for array in arrays_of(page).values())
            files.append(arrays_of(page), expected_bytes=bytes_so_far * table.rows / max(rows.stop, 1))
            shells.append(map_arrays(page, lambda array: np.broadcast_to(array.dtype.type(), array.shape)))

    def read() -> Iterator[Table]:
        # Reused, since fresh memory costs more than the read itself.
        buffer = np.empty(max((shell.values.nbytes for shell in shells), default=0), np.uint8)
        for number, shell in enumerate(shells):
            values = buffer[: shell.values.nbytes].view(shell.values.dtype)
            page = replace(map_arrays(shell, np.empty_like), values=values)
            files.read_ahead(number + 1, arrays_of(page))
            files.read(number, arrays_of(page))
            yield page

    return replace(table, read=read)
