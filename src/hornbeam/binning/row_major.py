"""Codes kept by row, group by group. Building a histogram reads these."""

from collections.abc import Callable
from functools import partial

import numpy as np

from hornbeam.binning.bin_codes import BinCodes, uncommon_cells
from hornbeam.binning.histogram_layout import HistogramLayout
from hornbeam.binning.sorted_columns import TILE_ROWS
from hornbeam.runtime import Array, Kernel, Record, aligned, compiled, invoke
from hornbeam.runtime.team import Team, share

TASK_BYTES = 2**20


class RowMajorBins(Record):
    bytes_: Array  # for each group of byte columns, (rows, group.row_bytes)
    list_starts: Array  # (groups of lists, rows + 1)
    listed_cells: Array  # int32


class InterleaveArgs(Record):
    codes: BinCodes
    layout: HistogramLayout
    joint_codes: Array
    out: Array
    tasks: int


@compiled
def _interleave(job: InterleaveArgs, task: int, thread: int) -> None:
    first, end = share(job.codes.rows, task, job.tasks)
    for group in job.layout.groups:
        row_bytes = group.row_bytes
        for tile in range(first, end if group.columns else first, TILE_ROWS):
            for column in range(group.columns):
                source = job.layout.column_sources[group.first_column + column]
                if ~source >= len(job.joint_codes):
                    continue
                codes = (
                    job.joint_codes[~source] if source < 0 else job.codes.bytes_[job.codes.positions[source]]
                )
                out = job.out[group.offset + column :]
                for row in range(tile, min(tile + TILE_ROWS, end)):
                    out[row * row_bytes] = codes[row]


class CellListArgs(Record):
    codes: BinCodes
    layout: HistogramLayout
    list_uncommon: Kernel
    rows: Array
    uncommon_codes: Array
    list_ends: Array
    cells: Array


@compiled
def _list_cells(job: CellListArgs, filling: int) -> None:
    """Count each row's cells into `list_ends`, or fill the lists backwards from there."""
    layout = job.layout
    for feature in range(len(layout.group_of)):
        if layout.group_of[feature] < 0 or layout.column_of[feature] >= 0:
            continue
        group = layout.groups[layout.group_of[feature]]
        ends = job.list_ends[group.offset]
        first_cell, step = layout.first_cells[feature], layout.cell_strides[feature]
        left_out = -1 if group.row_cells else job.codes.features[feature].common_code
        for index in range(invoke(job.list_uncommon, feature, left_out)):
            row = job.rows[index]
            ends[row] += 1 - 2 * filling
            if filling:
                job.cells[ends[row]] = first_cell + step * job.uncommon_codes[index]


def _interleaver(
    codes: BinCodes, layout: HistogramLayout, joint_codes: Array, out: Array, team: Team
) -> Callable[[], None]:
    job = InterleaveArgs(codes, layout, joint_codes, out, min(len(out) // TASK_BYTES + 1, 4 * team.size))
    return partial(team.run, Kernel(_interleave, job), job.tasks)


def _fill_lists(codes: BinCodes, layout: HistogramLayout, starts: Array, cells: Array) -> Array:
    """Returns `cells`, or a new array if that one is too short."""
    if len(starts):
        reader, starts[:] = uncommon_cells(codes), 0
        Kernel(_list_cells, CellListArgs(codes, layout, *reader, starts, cells))(0)
        count = np.cumsum(starts, out=starts.reshape(-1))[-1]
        cells = cells if count <= len(cells) else np.empty(count, np.int32)
        Kernel(_list_cells, CellListArgs(codes, layout, *reader, starts, cells))(1)
    return cells


def arrange_by_row(codes: BinCodes, layout: HistogramLayout, joint_codes: Array, team: Team) -> RowMajorBins:
    groups = layout.groups[layout.groups["columns"] > 0]
    bytes_ = aligned(
        int((groups["offset"] + groups["row_bytes"] * codes.rows).max(initial=0)), np.uint8, zeroed=True
    )
    _interleaver(codes, layout, joint_codes, bytes_, team)()
    starts = np.empty((len(layout.groups) - len(groups), codes.rows + 1), np.int64)
    return RowMajorBins(bytes_, starts, _fill_lists(codes, layout, starts, np.empty(0, np.int32)))


def rearranger(
    codes: BinCodes, layout: HistogramLayout, rows: RowMajorBins, team: Team
) -> Callable[[], None]:
    """A call that brings `rows` up to date with codes that changed outside bundles. Lists must have room."""
    interleave = _interleaver(codes, layout, np.empty((0, codes.rows), np.uint8), rows.bytes_, team)

    def rearrange() -> None:
        interleave()
        _fill_lists(codes, layout, rows.list_starts, rows.listed_cells)

    return rearrange
