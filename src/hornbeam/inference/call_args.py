"""How a table reaches a prediction kernel.

Such a kernel is bound once to a prepared forest and holds no state, so any number of callers share it. It
is called as `kernel(id(request), first_row, end_row, thread)`, where the request is a small array that
names the caller's arrays by `id`.
"""

import math
import struct
from typing import Any

import numpy as np

from hornbeam.data.table import Dense, Table
from hornbeam.inference.flat_forest import narrowed
from hornbeam.runtime import Array, Kernel, Record, compiled, invoke, machine, select, simd
from hornbeam.runtime.team import Team
from hornbeam.system.cpus import thread_count

RESULT, FIRST_TREE, END_TREE, VALUES = range(4)
ROW_STRIDE, COLUMN_STRIDE = 4, 5  # of a dense table
COLUMN_OF, ROW_STARTS, ABSENT_IS_MISSING = 4, 5, 6  # of a sparse one
RANKER, RANKS = 7, 8  # for kernels that work on ranks: see ranks.py
STACK, TOTALS = 9, 10  # the scratch of explanations
REQUEST_LENGTH = 11
_pack_into = struct.Struct("7q").pack_into  # quicker than NumPy at so few numbers

WINDOW = 32  # stored columns compared at once
NANOSECONDS_WORTH_A_THREAD = 200_000
NANOSECONDS_BETWEEN_SIGNALS = 50_000_000  # Python hears Ctrl-C only between kernels


def request_for(table: Table, result: Array, first_tree: int, end_tree: int) -> Array:
    """The caller keeps `table` and `result` alive for as long as it uses the request."""
    if isinstance(table, Dense):
        layout = table.row_stride, table.column_stride, False
    else:
        assert (table.column_of.dtype, table.row_starts.dtype) == (np.int32, np.int64)
        layout = id(table.column_of), id(table.row_starts), math.isnan(table.absent)
    request = np.empty(REQUEST_LENGTH, np.int64)
    _pack_into(request, 0, id(result), first_tree, end_tree, id(table.values), *layout)
    return request


@compiled
def open_dense(request: Array, like: Array) -> tuple[Any, ...]:
    return machine.borrow(request[VALUES], like), request[ROW_STRIDE], request[COLUMN_STRIDE]


@compiled
def open_sparse(request: Array, like: Array) -> tuple[Any, ...]:
    return (
        machine.borrow(request[VALUES], like),
        machine.borrow(request[COLUMN_OF], np.int32),
        machine.borrow(request[ROW_STARTS], np.int64),
        select(request[ABSENT_IS_MISSING], np.nan, 0.0),
    )


@compiled
def dense_cell(table: Any, row: int, column: int) -> Any:
    values, row_stride, column_stride = table
    return values[row * row_stride + column * column_stride]


@compiled
def sparse_cell(table: Any, row: int, column: int) -> Any:
    values, column_of, row_starts, absent = table
    first, count = narrowed(column_of, row_starts[row], row_starts[row + 1] - row_starts[row], column, WINDOW)
    # Rows differ in length, so each halving that one comparison replaces is also a branch not mispredicted.
    found = machine.lowest_bit(simd.bits(simd.load_inside(column_of, first, WINDOW) == column))
    if len(values) == 0:
        return absent
    return select(found < count, values[min(first + found, len(values) - 1)], absent)


def readers(table: Table) -> tuple[Any, Any]:
    """The functions that open a request's table of this kind, and read a cell of it."""
    return (open_dense, dense_cell) if isinstance(table, Dense) else (open_sparse, sparse_cell)


class Blocks(Record):
    kernel: Kernel
    request: int
    first_row: int
    end_row: int
    block_rows: int


@compiled
def _run_block(job: Blocks, block: int, thread: int) -> None:
    first = job.first_row + block * job.block_rows
    invoke(job.kernel, job.request, first, min(first + job.block_rows, job.end_row), thread)


def by_blocks(kernel: Kernel, request: Array, rows: range, block_rows: int) -> Kernel:
    """A team's step, whose tasks are the blocks of `rows`."""
    return Kernel(_run_block, Blocks(kernel, id(request), rows.start, rows.stop, block_rows))


def threads_for(nanoseconds: float, requested: int | None) -> int:
    return thread_count(requested, nanoseconds / NANOSECONDS_WORTH_A_THREAD)


def run_rows(
    kernel: Kernel, request: Array, rows: int, block_rows: int, row_cost: float, threads: int
) -> None:
    """Run `kernel` on all rows, a block at a time. `row_cost` is a guess in nanoseconds."""
    if threads == 1 or rows <= block_rows:
        for first in range(0, rows, block_rows):
            kernel(id(request), first, min(first + block_rows, rows), 0)
        return
    stretch = block_rows * threads * math.ceil(NANOSECONDS_BETWEEN_SIGNALS / (row_cost * block_rows))
    with Team(threads) as team:
        for first in range(0, rows, stretch):
            part = range(first, min(first + stretch, rows))
            team.run(by_blocks(kernel, request, part, block_rows), math.ceil(len(part) / block_rows))
