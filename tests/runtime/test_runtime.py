import numpy as np
import pytest

from hornbeam.runtime import Array, Const, Kernel, Record, aligned, compiled, machine, select, simd
from hornbeam.runtime.team import Team, share

PAIR = np.dtype([("count", np.int32), ("total", np.float64)], align=True)


class Sums(Record):
    values: Array
    parts: Array
    scale: float
    lanes: Const
    transform: object


@compiled
def _halve_negatives(value):
    return select(value < 0, value * 0.5, value)


@compiled
def _sum_part(job, part, thread):
    first, end = share(len(job.values), part, len(job.parts))
    total = simd.splat(0.0, job.lanes)
    for index in range(first, end, job.lanes):
        total += job.transform(simd.load(job.values, index, job.lanes))
    job.parts[part].count = end - first
    job.parts[part].total = simd.total(total) * job.scale


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_team_runs_every_task_once(threads):
    values = np.random.default_rng(0).integers(-100, 100, 6400).astype(np.float64)
    job = Sums(values, np.zeros(7, PAIR), 2.0, 8, _halve_negatives)
    with Team(threads) as team:
        for _ in range(200):
            job.parts[:] = 0
            team.run(Kernel(_sum_part, job), 7)
            assert job.parts["count"].sum() == len(values)
            assert job.parts["total"].sum() == 2 * np.where(values < 0, values / 2, values).sum()


class Cells(Record):
    table: Array


@compiled
def _mark(column, row, value):
    row[column] = value + column


@compiled
def _fill(cells, row, count):
    cells.table[row][0:8] = -1
    machine.unrolled(_mark, count, 8, (cells.table[row], 10))
    return min(count, 3) + int(np.sqrt(float(row)) + abs(-1.5)) + np.int64(np.floor(0.5))


def test_unrolled_steps_stop_at_the_count():
    cells = Cells(aligned((5, 8), np.int16, zeroed=True))
    assert Kernel(_fill, cells)(4, 5) == 3 + 3
    assert cells.table[4].tolist() == [10, 11, 12, 13, 14, -1, -1, -1]
