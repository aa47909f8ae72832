"""The steps that read bins, for rows that lie in pages or with peers.

A page is a shard with `Nodes` of its own. Each step takes the pages to the kernels that serve in memory, one
page to a thread, and then adds up over threads and peers. The tree's own `ranges` only count rows.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hornbeam.data.bin_pages import BinPages, PageReader
from hornbeam.data.layout import LANES
from hornbeam.runtime import Array, Kernel, Record, aligned, compiled, simd
from hornbeam.runtime.peers import Company
from hornbeam.tree.histogram import Pool, Summing, origin_of, sum_rows
from hornbeam.tree.leaves import label_rows
from hornbeam.tree.nodes import END, FIRST, Nodes, row_count
from hornbeam.tree.partition import partition_step, planting_step
from hornbeam.tree.quantize import QuantizeArgs, refill_planes

GATHERED_BYTES = 2**25  # for each thread; histograms that need more are gathered some groups at a time
FIRST_CELL, CELLS = 0, 1


class Gathered(Record):
    """Some groups of the histogram of each node that has a job, one node after another."""

    sums: Array  # (threads, channels, room); in the end, the first thread's hold all
    window: Array  # those groups' FIRST_CELL, and their CELLS
    nodes: Nodes
    groups: Array
    pool: Pool


@compiled
def _origin(gathered: Gathered, node: int, group: int) -> int:
    first_cell: int = gathered.groups[group].first_cell - gathered.window[FIRST_CELL]
    return first_cell + gathered.nodes.table[node].job * gathered.window[CELLS]


@compiled
def _copy_gathered(
    job: Gathered, node: int, number: int, shard: int, end_shard: int, slot: int, thread: int
) -> None:
    """What the search calls in place of summing rows."""
    group = job.groups[number]
    for channel in range(len(job.sums[0])):
        source = job.sums[0, channel][_origin(job, node, number) :]
        out = job.pool.sums[slot, channel][origin_of(job.pool, slot, group) :]
        for cell in range(0, group.cells, LANES):
            simd.store(out, cell, simd.load(source, cell, LANES))


class PageSumming(Record):
    summing: Summing
    gathered: Gathered


@compiled
def _add_page(job: PageSumming, group: int, thread: int) -> None:
    nodes = job.summing.nodes
    for node in range(nodes.batch[FIRST], nodes.batch[END]):
        if nodes.table[node].job >= 0 and row_count(nodes, node):
            out = job.gathered.sums[thread], _origin(job.gathered, node, group), True
            sum_rows(job.summing, node, group, (0, 1), out, thread)


class _Visit(NamedTuple):
    """One thread's kernels for one page."""

    plant: Kernel
    partition: Kernel
    add: Kernel
    label: Kernel


class _Desk:
    """What one thread needs to work on any page."""

    def __init__(self, bins: BinPages, rounding: QuantizeArgs) -> None:
        rows = max((extent.rows.stop - extent.rows.start for extent in bins.extents), default=0)
        self.reader, self.spare = PageReader(bins), aligned(rows, np.int32)
        self.words = replace(rounding.out, values=aligned((len(rounding.out.values), rows), np.int64))
        self.refill_planes = Kernel(refill_planes, replace(rounding, out=self.words, stores=True))
        self.marks = np.zeros(rows, np.uint8)
        self.visits: dict[int, _Visit] = {}


class PagedRows:
    """Words are made anew for each visit to a page, and `order` has one half: both save memory."""

    def __init__(
        self, bins: BinPages, summing: Summing, rounding: QuantizeArgs, batch: int, company: Company
    ) -> None:
        self._bins, self._summing, self._weights, self._company = bins, summing, rounding.weights, company
        self._nodes = nodes = summing.nodes
        self._ranges = np.empty((len(bins.extents), *nodes.ranges.shape[1:]), np.int64)
        self._order = aligned(bins.rows, np.int32)
        self._desks = [_Desk(bins, rounding) for _ in range(company.team.size)]
        groups, channels = bins.layout.groups, nodes.totals.shape[1]
        room = max(GATHERED_BYTES // (8 * channels), batch * int(groups["cells"].max(initial=0)))
        sums = aligned((company.team.size, channels, room // LANES * LANES), np.float64)
        self._gathered = Gathered(sums, np.zeros(2, np.int64), nodes, groups, summing.pool)
        self.copy_gathered = Kernel(_copy_gathered, self._gathered)

    def _visit(self, number: int, thread: int) -> _Visit:
        desk = self._desks[thread]
        if number not in desk.visits:
            rows, (codes, layout, by_row) = self._bins.extents[number].rows, desk.reader.page(number)
            order, ranges = self._order[None, rows], self._ranges[number : number + 1]
            nodes = replace(self._nodes, order=order, leaf_of=self._nodes.leaf_of[rows], ranges=ranges)
            weights = replace(
                self._weights, scales=self._weights.scales[rows], copies=self._weights.copies[rows]
            )
            own = {"layout": layout, "rows": by_row, "nodes": nodes, "words": desk.words}
            summing = replace(self._summing, copies=self._summing.copies[rows], **own)  # type: ignore[arg-type]
            desk.visits[number] = _Visit(
                planting_step(nodes, weights),
                partition_step(nodes, codes, 1, desk.marks, desk.spare),
                Kernel(_add_page, PageSumming(summing, self._gathered)),
                Kernel(label_rows, nodes),
            )
        return desk.visits[number]

    def _each_page(self, step: Callable[[int, int], object]) -> None:
        self._company.team.run(self._company.relay.step(step), len(self._bins.extents))

    def _count_rows(self) -> None:
        batch = slice(*self._nodes.batch)
        spans = self._ranges[:, 0, batch]
        self._nodes.ranges[0, 0, batch, FIRST] = 0
        self._nodes.ranges[0, 0, batch, END] = self._company.peers.total(
            (spans[..., END] - spans[..., FIRST]).sum(0)
        )

    def plant(self, shard: int, thread: int) -> None:
        self._each_page(lambda page, thread: self._visit(page, thread).plant(0, 0))
        self._count_rows()

    def partition(self, shard: int, thread: int) -> None:
        table = self._nodes.table
        columns = sorted(set(table["feature"][table["parent"][slice(*self._nodes.batch)]].tolist()))

        def partition_page(page: int, thread: int) -> None:
            self._desks[thread].reader.load_columns(page, columns)
            self._visit(page, thread).partition(0, 0)

        self._each_page(partition_page)
        self._count_rows()

    def gather(self, jobs: int, first_group: int) -> int:
        """Sum the jobs' histograms over as many groups as fit, and return the group after those."""
        sums, groups = self._gathered.sums, self._gathered.groups
        first_cell, ends = groups["first_cell"][first_group], groups["first_cell"] + groups["cells"]
        end_group = int(ends.searchsorted(first_cell + sums.shape[2] // jobs, "right"))
        self._gathered.window[:] = first_cell, ends[end_group - 1] - first_cell
        used, started = sums[..., : jobs * self._gathered.window[CELLS]], {0}
        used[0] = 0

        def add_page(page: int, thread: int) -> None:
            desk, rows = self._desks[thread], self._bins.extents[page].rows
            if thread not in started:
                started.add(thread)
                used[thread] = 0
            desk.refill_planes(rows.start, rows.stop)
            for group in desk.reader.each_group(page, range(first_group, end_group)):
                self._visit(page, thread).add(group, thread)

        self._each_page(add_page)
        for thread in started - {0}:
            used[0] += used[thread]
        if self._company.peers.size > 1:
            used[0] = self._company.peers.total(used[0].copy())
        self._company.team.wake()
        return end_group

    def finish(self, finish: Kernel, place: int, size: int) -> None:
        self._each_page(lambda page, thread: self._visit(page, thread).label(0))
        finish(place, size)
