"""Passes over rows, a vector at a time: sharing them between threads, and averaging a term over them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hornbeam.runtime import Array, Kernel, Record, aligned, compiled, invoke, select, simd, sums
from hornbeam.runtime.communicator import LOCAL, Communicator
from hornbeam.runtime.team import Team, share

LANES = 16
BLOCK = 1024
CELLS_PER_PART = 8192  # less work than this is not worth a hand-over to another thread
NO_WEIGHTS = np.empty(0)


@compiled
def load(values: Any, row: int) -> Any:
    return simd.load_inside(values, row, LANES)


@compiled
def store32(values: Any, row: int, vector: Any) -> None:
    simd.store_inside(values, row, narrow(vector))


@compiled
def narrow(vector: Any) -> Any:
    return simd.convert(vector, np.float32)


@compiled
def widen(vector: Any) -> Any:
    return simd.convert(vector, np.float64)


def part_count(cells: int, team: Team) -> int:
    return 1 if team.size == 1 else max(1, min(cells // CELLS_PER_PART, 4 * team.size))


def runner(step: Callable[..., None], job: Any, team: Team) -> Callable[[], Any]:
    """A call that runs `step(job, part, thread)` for each of `job.parts`."""
    kernel = Kernel(step, job)
    return partial(kernel, 0, 0) if job.parts == 1 else partial(team.run, kernel, job.parts)


class Averaging(Record):
    term: Any
    source: Record
    weights: Array
    blocks: Array  # (threads, BLOCK) terms on their way to `add`
    add: Kernel
    outputs: int
    rows: int
    parts: int


@compiled
def _add_part(job: Averaging, part: int, thread: int) -> None:
    first, end = share(job.rows, part, job.parts)
    for output in range(job.outputs):
        for start in range(first, end, BLOCK):
            count = min(BLOCK, end - start)
            for offset in range(0, count, LANES):
                terms = widen(job.term(job.source, output, start + offset))
                if len(job.weights):
                    weights = load(job.weights, start + offset)
                    terms = select(weights > 0.0, terms * weights, 0.0)
                simd.store(job.blocks[thread], offset, terms)
            invoke(job.add, thread * BLOCK, thread * BLOCK + count, output * len(job.blocks) + thread)


class RowMeans:
    """Weighted means over rows of `term(source, output, row)`, a vector for the rows from `row` onwards."""

    def __init__(
        self,
        term: Any,
        source: Record,
        shape: tuple[int, ...],
        weights: Array | None,
        team: Team,
        communicator: Communicator,
    ) -> None:
        outputs, rows = shape
        parts = part_count(outputs * rows, team)
        threads = 1 if parts == 1 else team.size
        blocks = aligned((threads, BLOCK), np.float64)
        self._tallies = sums.empty_tallies(outputs * threads)
        self._by_output = self._tallies.reshape(outputs, threads, -1)
        self._communicator = communicator
        self._weight = (
            int(communicator.allreduce_sum(rows)) if weights is None else sums.total(weights, communicator)
        )
        add = Kernel(sums.add_terms, sums.Tallies(blocks.reshape(-1), self._tallies))
        job = Averaging(
            term, source, NO_WEIGHTS if weights is None else weights, blocks, add, outputs, rows, parts
        )
        self._run = runner(_add_part, job, team)

    def by_output(self) -> list[float]:
        self._tallies.fill(0)
        self._run()
        return [total / self._weight for total in sums.values_of(self._by_output, self._communicator)]

    def overall(self) -> float:
        self._tallies.fill(0)
        self._run()
        return sums.values_of([self._tallies], self._communicator)[0] / (self._weight * len(self._by_output))


class Column(Record):
    function: Any
    values: Array


@compiled
def _function_of_values(column: Column, _: int, row: int) -> Any:
    return column.function(load(column.values, row))


def mean_of(
    function: Any, values: Array, weights: Array | None, team: Team, communicator: Communicator = LOCAL
) -> Callable[[], float]:
    """A call that gives the weighted mean of a compiled function of whatever `values` then holds."""
    return RowMeans(
        _function_of_values, Column(function, values), (1, len(values)), weights, team, communicator
    ).overall
