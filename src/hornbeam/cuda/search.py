"""Searching a batch of nodes on a device. The host plans, and reads back the winners."""

from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.cuda.bins import DeviceBins, code_counts
from hornbeam.cuda.histogram import CUMULATE, JOB, SUM_ROWS, Cumulating, Summing, feature_groups
from hornbeam.cuda.launch import FULL_GRID, Launch
from hornbeam.cuda.memory import DeviceArray, Twins
from hornbeam.cuda.split import (
    CHOOSE_FEATURES,
    DRAW_THRESHOLDS,
    PLACE,
    SCAN_LEVELS,
    SCAN_THRESHOLDS,
    SLOT,
    LevelScanning,
    Scanning,
    device_layout,
)
from hornbeam.params import Params
from hornbeam.runtime import Array, Kernel, Record, compiled, select
from hornbeam.runtime.team import Team
from hornbeam.tree.candidates import CANDIDATE, Candidates, Rules, place_of
from hornbeam.tree.categories import make_level_scan
from hornbeam.tree.histogram import PASSING_SLOTS, Pool
from hornbeam.tree.nodes import END, FIRST, Nodes, row_count
from hornbeam.tree.quantize import PackedGradients
from hornbeam.tree.search import JOBS, NONE, Plan, make_plan, plan_batch
from hornbeam.tree.split import make_scan

KEPT_BYTES = 2**30  # past this, histograms are not kept
PASSING_BYTES = 2**29  # a batch that needs more is summed some jobs at a time
SCRATCH_CODES = 2**20  # of all the scans of levels that run at once
FEWEST_CHUNK_ROWS = 4096  # with fewer, a block would mostly clear and drain its cells


class Listing(Record):
    plan: Plan
    jobs: Array
    first_chunks: Array
    searched: Array
    chunk_rows: Array  # one item
    chunks: int  # about how many fill the device


@compiled
def _slot_for(job: Listing, node: int, passing_slot: int, searched: int) -> tuple[int, int]:
    """Where a node's histogram goes, and the number of nodes to search once it is listed."""
    entry = job.plan.nodes.table[node]
    slot = select(entry.slot == NONE, passing_slot, entry.slot)
    job.searched[searched, PLACE], job.searched[searched, SLOT] = place_of(job.plan.nodes, node), slot
    return slot, searched + entry.may_split


@compiled
def _list_jobs(job: Listing, first: int, end: int) -> int:
    """Describe some of the plan's jobs to the device. Returns how many nodes they search."""
    nodes, rows, searched = job.plan.nodes, 0, 0
    for planned in job.plan.jobs[first:end]:
        rows += row_count(nodes, planned.summed)
    chunk_rows = job.chunk_rows[0] = max(FEWEST_CHUNK_ROWS, rows // job.chunks)
    for index in range(end - first):
        planned, out = job.plan.jobs[first + index], job.jobs[index]
        span = nodes.ranges[0, 0, planned.summed]
        out.half, out.first, out.end = nodes.table[planned.summed].depth & 1, span[FIRST], span[END]
        out.slot, searched = _slot_for(job, planned.summed, PASSING_SLOTS * index, searched)
        out.sibling_slot, out.parent_slot = NONE, planned.parent_slot
        if planned.sibling != NONE:
            out.sibling_slot, searched = _slot_for(job, planned.sibling, PASSING_SLOTS * index + 1, searched)
        job.first_chunks[index + 1] = (
            job.first_chunks[index] + (out.end - out.first + chunk_rows - 1) // chunk_rows
        )
    return searched


class DeviceSearch:
    def __init__(
        self,
        bins: DeviceBins,
        rules: Rules,
        params: Params,
        nodes: Nodes,
        winners: Candidates,
        *,
        words: PackedGradients,
        order: DeviceArray,
        max_depth: int,
        twins: Twins,
    ) -> None:
        self._nodes, self._winners, self._words, self._twins = nodes, winners, words, twins
        cuts, layout, empty = bins.boundaries, device_layout(bins.boundaries), twins.device.empty
        batch, (capacity, channels), passes = len(winners.best), nodes.totals.shape, len(words.planes)
        slot_bytes, starts = 8 * channels * layout.cells, np.append(0, code_counts(cuts).cumsum())
        job_bytes = PASSING_SLOTS * slot_bytes + 16 * passes * int(starts[-1])
        room = min(batch, max(1, PASSING_BYTES // job_bytes))
        slots = PASSING_SLOTS * room + min(capacity // 2 + 1, max(KEPT_BYTES // slot_bytes, 2))
        numbering = Pool(np.empty((slots, 0, 0)), PASSING_SLOTS * room)
        self._plan = make_plan(layout, nodes, numbering, batch, max_depth, Team(1), None, None, None)
        groups = feature_groups(starts)
        self._listing = listing = Listing(
            self._plan,
            np.zeros(room, JOB),
            np.zeros(room + 1, np.int64),
            np.zeros((2 * room, 2), np.int64),
            np.zeros(1, np.int64),
            max(1, FULL_GRID // (len(groups) - 1)),
        )
        self._plan_batch, self._list_jobs = Kernel(plan_batch, self._plan), Kernel(_list_jobs, listing)

        sums: Any = empty((slots, channels, layout.cells), np.float64)
        pool, self._counts = Pool(sums, 0), empty((room, passes, 2, int(starts[-1])), np.int64)
        summing = Summing(
            listing.jobs, listing.first_chunks, bins.packs, order, words, groups, starts, self._counts
        )
        self._sum_rows = Launch(SUM_ROWS, summing, twins)
        self._cumulate = Launch(CUMULATE, Cumulating(summing, cuts.features, layout.groups, pool), twins)
        self._groups, self._columns, self._channels = len(groups) - 1, bins.columns, channels

        self._batch = self._batch_of(nodes, batch)
        scan = make_scan(cuts, layout, rules, self._batch, self._by_feature(winners), pool)
        scanning = Scanning(scan, listing.searched, winners)
        self._draws = params.random_thresholds
        self._scan_thresholds = Launch(DRAW_THRESHOLDS if self._draws else SCAN_THRESHOLDS, scanning, twins)
        self._choose_features = Launch(CHOOSE_FEATURES, scanning, twins)
        categorical = code_counts(cuts)[cuts.features["categorical"] == 1]
        self._level_blocks = max(
            1, min(batch * len(categorical), SCRATCH_CODES // categorical.max(initial=256))
        )
        levels = make_level_scan(scan, params, int(self._level_blocks))
        self._scan_levels = levels and Launch(SCAN_LEVELS, LevelScanning(levels, listing.searched), twins)

    def _batch_of(self, nodes: Nodes, batch: int) -> Nodes:
        """What scans read of the nodes, for one batch that starts at node 0."""
        kept = {
            "totals": np.zeros((batch, nodes.totals.shape[1])),
            "bounds": np.zeros((batch, nodes.bounds.shape[1])),
            "keys": np.zeros(batch, np.int64),
        }
        unread: dict[str, Any] = dict.fromkeys(nodes.__dataclass_fields__)
        return replace(nodes, **unread | kept | {"batch": np.zeros(2, np.int64)})

    def _by_feature(self, winners: Candidates) -> Candidates:
        shape, empty = (len(winners.best), self._columns), self._twins.device.empty
        arrays: Any = (
            empty(shape, CANDIDATE),
            empty((*shape, self._channels), np.float64),
            empty((*shape, winners.listed_codes.shape[2]), np.int32),
        )
        return Candidates(arrays[0], arrays[1], arrays[2], winners.allowed)

    def search(self) -> None:
        self._plan_batch()
        jobs, room, twins, winners = (
            int(self._plan.state[JOBS]),
            len(self._counts),
            self._twins,
            self._winners,
        )
        if jobs == 0:
            return
        first, end = self._nodes.batch.tolist()
        if first == 0:
            twins.send(self._words.state)  # rounding counts its last pass only afterwards
        twins[self._batch.totals].send(self._nodes.totals[first:end])
        twins[self._batch.bounds].send(self._nodes.bounds[first:end])
        if self._draws:
            twins[self._batch.keys].send(self._nodes.keys[first:end])
        twins.send(winners.best, winners.allowed, length=end - first)
        for first_job in range(0, jobs, room):
            self._search_jobs(first_job, min(room, jobs - first_job))
        twins.fetch(winners.best, winners.left_totals, winners.listed_codes, length=end - first)

    def _search_jobs(self, first: int, jobs: int) -> None:
        listing, searched = self._listing, self._list_jobs(first, first + jobs)
        self._twins.send(listing.jobs, listing.first_chunks, length=jobs)
        self._twins.send(listing.searched, length=searched)
        self._counts.clear(jobs)
        blocks = listing.first_chunks[jobs] * self._words.state[0]["planes"] * self._groups
        self._sum_rows(blocks, jobs, listing.chunk_rows[0])
        self._cumulate(jobs * self._columns * self._channels)
        if self._draws:
            self._scan_thresholds.over(searched * self._columns, searched)
        else:
            self._scan_thresholds(searched * self._columns)
        if self._scan_levels:
            self._scan_levels(min(self._level_blocks, searched * self._columns), searched)
        self._choose_features(searched)
