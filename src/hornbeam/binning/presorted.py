"""Columns with a code for every distinct value, sorted once. `exact` and `approx` start from these."""

from typing import NamedTuple

import numpy as np

from hornbeam.binning.bin_codes import ENTRIES, BinCodes, encode, list_uncommon, room_for_uncommon
from hornbeam.binning.cuts import Cuts, find_cuts
from hornbeam.binning.sorted_columns import SortedColumns
from hornbeam.data.table import Table
from hornbeam.runtime import Array, Kernel
from hornbeam.runtime.team import Team

ROW_MASK = 2**32 - 1


class PresortedColumns(NamedTuple):
    """A table's cuts and codes, and each column's cells in order of value within each page of rows."""

    cuts: Cuts
    codes: BinCodes
    entries: Array  # (code << 32) + row, of each cell that does not have its feature's common code
    starts: Array  # (features, pages + 1)


def presort_columns(table: Table, weights: Array | None, page_rows: int, team: Team) -> PresortedColumns:
    stored = SortedColumns(table)
    cuts = find_cuts(stored, [], weights, table.rows + 1, team)
    codes = encode(stored, cuts, team, all_wide=True)
    cells = room_for_uncommon(codes)
    list_cells = Kernel(list_uncommon, cells)
    page_starts = np.append(np.arange(0, table.rows, page_rows), table.rows)
    entries = np.empty(np.where(codes.forms == ENTRIES, np.diff(stored.starts), table.rows).sum(), np.int64)
    starts = np.empty((table.columns, len(page_starts)), np.int64)
    used = 0
    for column, common_code in enumerate(cuts.features["common_code"].tolist()):
        count = list_cells(column, common_code)
        entries[used : used + count] = (cells.codes[:count].astype(np.int64) << 32) + cells.rows[:count]
        starts[column] = used + cells.rows[:count].searchsorted(page_starts)
        used += count

    def sort_pages(columns: slice) -> None:
        for first, end in zip(starts[columns, :-1].flat, starts[columns, 1:].flat, strict=True):
            entries[first:end].sort()

    team.map(sort_pages, stored.chunks(team.size))
    return PresortedColumns(cuts, codes, entries[:used], starts)
