"""Searching a batch of nodes by histogram, on threads.

A task takes one group of features of one job from rows to candidates, while it is in the cache. Where rows
are many and groups few, threads first sum their own shards.
"""

from typing import Any

import numpy as np

from hornbeam.binning.cuts import Cuts
from hornbeam.binning.histogram_layout import BLOCK_LANES, HistogramLayout
from hornbeam.runtime import Array, Kernel, Record, aligned, compiled, invoke, simd
from hornbeam.runtime.team import parallel
from hornbeam.tree.backends.base import TreeState
from hornbeam.tree.histogram import HistogramWork, column_choice_kernel
from hornbeam.tree.nodes import NONE
from hornbeam.tree.splits.categorical import level_scan_args, scan_levels
from hornbeam.tree.splits.histogram_pool import (
    NEVER,
    SCRATCH_SLOTS,
    HistogramPool,
    HistogramSchedule,
    make_pool,
    make_schedule,
    origin_of,
    schedule_batch,
)
from hornbeam.tree.splits.numeric import SplitScanArgs, threshold_scan_kernel
from hornbeam.tree.splits.random import random_scan_kernel
from hornbeam.tree.splits.scoring import Candidates

SHARING_COST = 4  # additions for each cell from which a thread's own part of a histogram pays
MIN_SHARED_ROWS = 1024


class SearchArgs(Record):
    """What the tasks of a search read, and the kernels that they call."""

    schedule: HistogramSchedule
    groups: Array
    first_group: Array  # one item: that of the first task
    pool: HistogramPool
    shards: int
    sum_histogram: Kernel  # of (node, group, first shard, end shard, slot, thread)
    scan_thresholds: Kernel  # of (node, group, slot, thread)
    scan_levels: Kernel | None  # the same


@compiled
def _sum_shard(args: SearchArgs, task: int, thread: int) -> None:
    # Tasks are dealt in order, so each thread gets its own shard, which is in its cache.
    schedule = args.schedule
    shard, rest = divmod(task, schedule.state[0].shared_jobs * len(args.groups))
    job, group = divmod(rest, len(args.groups))
    node, slot = schedule.shared_nodes[job], schedule.shard_slots[job, shard]
    invoke(args.sum_histogram, node, group, shard, shard + 1, slot, thread)


@compiled
def _combine(pool: HistogramPool, group: Any, out: int, first: int, second: int, sign: float) -> None:
    """Slot `out` = `first` + `sign` * `second`."""
    for channel in range(len(pool.sums[out])):
        result = pool.sums[out, channel][origin_of(pool, out, group) :]
        one = pool.sums[first, channel][origin_of(pool, first, group) :]
        other = pool.sums[second, channel][origin_of(pool, second, group) :]
        for cell in range(0, group.cells, BLOCK_LANES):
            term = sign * simd.load(other, cell, BLOCK_LANES)
            simd.store(result, cell, simd.load(one, cell, BLOCK_LANES) + term)


@compiled
def _scan(args: SearchArgs, node: int, group: int, slot: int, thread: int) -> None:
    if args.schedule.nodes.table[node].may_split:
        invoke(args.scan_thresholds, node, group, slot, thread)
        if args.scan_levels:
            invoke(args.scan_levels, node, group, slot, thread)


@compiled
def _slot_for(args: SearchArgs, node: int, scratch_slot: int) -> int:
    slot: int = args.schedule.nodes.table[node].slot
    return scratch_slot if slot == NONE else slot


@compiled
def _search_group(args: SearchArgs, task: int, thread: int) -> None:
    """For one job and one group: sum the histogram, subtract it from the parent's, and scan both."""
    number, job_number = divmod(task, args.schedule.state[0].jobs)
    number += args.first_group[0]
    job, group = args.schedule.jobs[job_number], args.groups[number]
    slot = _slot_for(args, job.summed, SCRATCH_SLOTS * thread)
    if job.shared == NONE:
        invoke(args.sum_histogram, job.summed, number, 0, args.shards, slot, thread)
    else:
        parts = args.schedule.shard_slots[job.shared]
        for shard in range(1, args.shards):
            _combine(args.pool, group, slot, parts[0] if shard == 1 else slot, parts[shard], 1.0)
    _scan(args, job.summed, number, slot, thread)
    if job.sibling != NONE:
        sibling_slot = _slot_for(args, job.sibling, SCRATCH_SLOTS * thread + 1)
        _combine(args.pool, group, sibling_slot, job.parent_slot, slot, -1.0)
        _scan(args, job.sibling, number, sibling_slot, thread)


class HistogramSearch(Record):
    """The stages of `_find_splits`."""

    args: SearchArgs
    team: Kernel
    choose_columns: Kernel | None
    sum_shard: Kernel
    sum_batch: Kernel | None
    search_group: Kernel


@compiled
def _find_splits(search: HistogramSearch) -> None:
    """Schedule the batch's jobs, sum the large ones shard by shard, and then search group by group."""
    args, state = search.args, search.args.schedule.state[0]
    if search.choose_columns and args.schedule.nodes.batch[0].first == 0:
        invoke(search.choose_columns)
    schedule_batch(args.schedule)
    parallel(search.team, search.sum_shard, state.shared_jobs * len(args.groups) * args.shards)
    first = 0
    while state.jobs and first < len(args.groups):
        end = invoke(search.sum_batch, state.jobs, first) if search.sum_batch else len(args.groups)
        args.first_group[0] = first
        parallel(search.team, search.search_group, state.jobs * (end - first))
        first = end


def _rows_per_cell(layout: HistogramLayout) -> float:
    return layout.cells / max(layout.cost_per_row, 1)


def _min_shared_rows(layout: HistogramLayout, shards: int) -> int:
    """The size from which a node is summed shard by shard."""
    if shards == 1 or len(layout.groups) >= 4 * shards:
        return NEVER
    return max(int(SHARING_COST * shards * _rows_per_cell(layout)), MIN_SHARED_ROWS)


def search_work(state: TreeState, layout: HistogramLayout, shards: int) -> HistogramWork:
    """The memory for summing the histograms of one tree."""
    config, threads = state.config, state.team.size
    lent_slots = shards * min(config.batch_size, config.rows // _min_shared_rows(layout, shards))
    pool = make_pool(config, layout.cells, threads=threads, lent_slots=lent_slots, max_bytes=state.pool_bytes)
    scratch = aligned((threads, layout.scratch_cells), np.int64, zeroed=True)
    return HistogramWork(pool, scratch, np.full(len(layout.groups), -1))


def histogram_search(
    state: TreeState,
    cuts: Cuts,
    layout: HistogramLayout,
    work: HistogramWork,
    *,
    shards: int,
    sum_histogram: Kernel,
    sum_batch: Kernel | None = None,
) -> tuple[Kernel, Candidates]:
    """The step that finds a batch's splits, and where it leaves them.

    `sum_batch(jobs, first_group)`, if given, sums all the jobs over some groups ahead of `sum_histogram`,
    and returns the group after those.
    """
    config, nodes, pool, team = state.config, state.nodes, work.pool, state.team
    candidates = Candidates.empty(nodes, config.batch_size, len(layout.groups), state.features.allowed)
    scan = SplitScanArgs(
        params=config.split_params,
        nodes=nodes,
        candidates=candidates,
        pool=pool,
        features=cuts.features,
        edges=cuts.edges,
        groups=layout.groups,
        first_cells=layout.first_cells,
        cell_strides=layout.cell_strides,
    )
    levels = level_scan_args(scan, layout.group_of, config.params, team.size)
    threshold_kernel = random_scan_kernel if config.params.random_thresholds else threshold_scan_kernel

    kept_slots = range(pool.first_kept, len(pool.sums))
    args = SearchArgs(
        schedule=make_schedule(
            config, nodes, kept_slots, _rows_per_cell(layout), shards, _min_shared_rows(layout, shards)
        ),
        groups=layout.groups,
        first_group=np.zeros(1, np.int64),
        pool=pool,
        shards=shards,
        sum_histogram=sum_histogram,
        scan_thresholds=threshold_kernel(scan, layout),
        scan_levels=None if levels is None else Kernel(scan_levels, levels),
    )
    search = HistogramSearch(
        args=args,
        team=team.dispatch,
        choose_columns=column_choice_kernel(work, layout, state.features.tree_features),
        sum_shard=Kernel(_sum_shard, args),
        sum_batch=sum_batch,
        search_group=Kernel(_search_group, args),
    )
    return Kernel(_find_splits, search), candidates
