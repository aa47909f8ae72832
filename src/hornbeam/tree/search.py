"""Searching a batch of nodes by histogram: which to sum, which to get by subtraction, and on which thread.

Of two children only the smaller is summed; the other is its parent's histogram less that one. A task takes
one group of one such pair from rows to candidates while it is in the cache. Where rows are many and groups
few, threads first sum their own shards.
"""

from typing import Any, NamedTuple

import numpy as np

from hornbeam.data.layout import LANES, Layout
from hornbeam.runtime import Array, Kernel, Record, aligned, compiled, invoke, select, simd
from hornbeam.runtime.team import Team, parallel
from hornbeam.tree.histogram import PASSING_SLOTS, Pool, origin_of
from hornbeam.tree.nodes import END, FIRST, Nodes, row_count

POOL_BYTES = 2**28  # past this, histograms are not kept, and both children are summed
KEPT_COST, SHARED_COST = (
    1,
    4,
)  # additions for each cell at which keeping a histogram, or a thread's part, pays
NONE = -1

JOB = np.dtype([(name, np.int64) for name in ("summed", "sibling", "parent_slot", "shared")])
JOBS, SHARED_JOBS, FREE, LENT, LAST_FIRST, LAST_END, FIRST_GROUP = range(7)


class Plan(Record):
    nodes: Nodes
    groups: Array
    pool: Pool
    jobs: Array  # JOB
    part_slots: Array  # (shared jobs, shards)
    shared_nodes: Array
    state: Array
    free_slots: Array
    lent_slots: Array  # free again after this batch
    sum_histogram: Kernel
    scan_thresholds: Kernel
    scan_levels: Kernel | None
    fewest_kept_rows: int
    fewest_shared_rows: int
    deepest_kept: int


@compiled
def _sum_shard(plan: Plan, task: int, thread: int) -> None:
    # Tasks are dealt in order, so each thread gets its own shard, which is in its cache.
    shard, rest = divmod(task, plan.state[SHARED_JOBS] * len(plan.groups))
    job, group = divmod(rest, len(plan.groups))
    invoke(
        plan.sum_histogram,
        plan.shared_nodes[job],
        group,
        shard,
        shard + 1,
        plan.part_slots[job, shard],
        thread,
    )


@compiled
def _combine(pool: Pool, group: Any, out: int, first: int, second: int, sign: float) -> None:
    """Slot `out` = `first` + `sign` * `second`."""
    for channel in range(len(pool.sums[out])):
        result = pool.sums[out, channel][origin_of(pool, out, group) :]
        one = pool.sums[first, channel][origin_of(pool, first, group) :]
        other = pool.sums[second, channel][origin_of(pool, second, group) :]
        for cell in range(0, group.cells, LANES):
            simd.store(result, cell, simd.load(one, cell, LANES) + sign * simd.load(other, cell, LANES))


@compiled
def _scan(plan: Plan, node: int, group: int, slot: int, thread: int) -> None:
    if plan.nodes.table[node].may_split:
        invoke(plan.scan_thresholds, node, group, slot, thread)
        if plan.scan_levels:
            invoke(plan.scan_levels, node, group, slot, thread)


@compiled
def _search_group(plan: Plan, task: int, thread: int) -> None:
    number, job_number = divmod(task + plan.state[FIRST_GROUP] * plan.state[JOBS], plan.state[JOBS])
    job, group, shards = plan.jobs[job_number], plan.groups[number], len(plan.nodes.ranges)
    slot = plan.nodes.table[job.summed].slot
    slot = select(slot == NONE, PASSING_SLOTS * thread, slot)
    if job.shared == NONE:
        invoke(plan.sum_histogram, job.summed, number, 0, shards, slot, thread)
    else:
        parts = plan.part_slots[job.shared]
        for shard in range(1, shards):
            _combine(plan.pool, group, slot, select(shard == 1, parts[0], slot), parts[shard], 1.0)
    _scan(plan, job.summed, number, slot, thread)
    if job.sibling != NONE:
        sibling_slot = plan.nodes.table[job.sibling].slot
        sibling_slot = select(sibling_slot == NONE, PASSING_SLOTS * thread + 1, sibling_slot)
        _combine(plan.pool, group, sibling_slot, job.parent_slot, slot, -1.0)
        _scan(plan, job.sibling, number, sibling_slot, thread)


@compiled
def _push(stack: Array, state: Array, size: int, slot: int) -> None:
    if slot != NONE:
        stack[state[size]] = slot
        state[size] += 1


@compiled
def _take_slot(plan: Plan) -> int:
    plan.state[FREE] -= 1
    slot: int = plan.free_slots[plan.state[FREE]]
    return slot


@compiled
def _reclaim_slots(plan: Plan) -> None:
    state, table = plan.state, plan.nodes.table
    if plan.nodes.batch[FIRST] == 0:
        state[FREE], state[LENT], state[LAST_END] = len(plan.free_slots), 0, 0
        for index in range(state[FREE]):
            plan.free_slots[index] = len(plan.pool.sums) - 1 - index
    for slot in plan.lent_slots[0 : state[LENT]]:
        _push(plan.free_slots, state, FREE, slot)
    for node in range(state[LAST_FIRST], state[LAST_END]):
        _push(plan.free_slots, state, FREE, select(table[node].feature < 0, table[node].slot, NONE))
    state[LENT], state[LAST_FIRST], state[LAST_END] = 0, plan.nodes.batch[FIRST], plan.nodes.batch[END]


@compiled
def _worth_keeping(plan: Plan, node: int) -> bool:
    entry = plan.nodes.table[node]
    return bool(
        entry.may_split
        and entry.depth <= plan.deepest_kept
        and row_count(plan.nodes, node) >= plan.fewest_kept_rows
    )


@compiled
def _add_job(plan: Plan, summed: int, sibling: int, parent_slot: int) -> None:
    state, shards = plan.state, len(plan.nodes.ranges)
    job = plan.jobs[state[JOBS]]
    job.summed, job.sibling, job.parent_slot, job.shared = summed, sibling, parent_slot, NONE
    plan.nodes.table[summed].job = state[JOBS]
    state[JOBS] += 1
    if state[FREE] and _worth_keeping(plan, summed):
        plan.nodes.table[summed].slot = _take_slot(plan)
    if state[FREE] >= shards and row_count(plan.nodes, summed) >= plan.fewest_shared_rows:
        job.shared, plan.shared_nodes[state[SHARED_JOBS]] = state[SHARED_JOBS], summed
        state[SHARED_JOBS] += 1
        for shard in range(shards):
            plan.part_slots[job.shared, shard] = _take_slot(plan)
            _push(plan.lent_slots, state, LENT, plan.part_slots[job.shared, shard])


@compiled
def _plan_node(plan: Plan, node: int) -> None:
    """Add the job that sums this node, unless its sibling's job covers it."""
    nodes, sibling, parent_slot = plan.nodes, NONE, NONE
    if node > 0 and nodes.table[nodes.table[node].parent].slot != NONE:
        sibling, parent_slot = node - 1 + 2 * (node & 1), nodes.table[nodes.table[node].parent].slot
        if 2 * row_count(nodes, node) + node > 2 * row_count(nodes, sibling) + sibling:
            return
        if _worth_keeping(plan, sibling):
            nodes.table[sibling].slot = parent_slot
        else:
            _push(plan.lent_slots, plan.state, LENT, parent_slot)
        sibling = select(nodes.table[sibling].may_split, sibling, NONE)
    if sibling != NONE or nodes.table[node].may_split:
        _add_job(plan, node, sibling, parent_slot)


@compiled
def plan_batch(plan: Plan) -> None:
    _reclaim_slots(plan)
    plan.state[JOBS] = plan.state[SHARED_JOBS] = 0
    for node in range(plan.nodes.batch[FIRST], plan.nodes.batch[END]):
        _plan_node(plan, node)


class Search(Record):
    plan: Plan
    team: Kernel
    sum_shard: Kernel
    search_group: Kernel
    narrow: Kernel | None
    gather: Kernel | None


@compiled
def _search(search: Search) -> None:
    plan, state = search.plan, search.plan.state
    if search.narrow and plan.nodes.batch[FIRST] == 0:
        invoke(search.narrow)
    plan_batch(plan)
    parallel(search.team, search.sum_shard, state[SHARED_JOBS] * len(plan.groups) * len(plan.nodes.ranges))
    state[FIRST_GROUP] = 0
    while state[JOBS] and state[FIRST_GROUP] < len(plan.groups):
        end = invoke(search.gather, state[JOBS], state[FIRST_GROUP]) if search.gather else len(plan.groups)
        parallel(search.team, search.search_group, state[JOBS] * (end - state[FIRST_GROUP]))
        state[FIRST_GROUP] = end


def make_pool(cells: int, nodes: Nodes, batch: int, threads: int, pool_bytes: int) -> Pool:
    capacity, channels = nodes.totals.shape
    cells = cells // 512 * 512 + 512 + 3 * LANES  # so that channels do not compete for the same cache sets
    wanted = capacity // 2 + 1 + (batch * threads if len(nodes.ranges) > 1 else 0)
    kept = min(wanted, max(pool_bytes // (8 * channels * cells), 2))
    return Pool(
        aligned((PASSING_SLOTS * threads + kept, channels, cells), np.float64), PASSING_SLOTS * threads
    )


class HistogramSteps(NamedTuple):
    sum_histogram: Kernel
    narrow: Kernel | None  # to a tree's features
    scan_thresholds: Kernel
    scan_levels: Kernel | None
    gather: Kernel | None  # sums all the jobs over some groups, ahead of `sum_histogram`; see tree/paged.py


def make_plan(
    layout: Layout, nodes: Nodes, pool: Pool, batch: int, max_depth: int, team: Team, *steps: Any
) -> Plan:
    """`steps` sum a histogram and scan its thresholds and its levels. `plan_batch` needs none of them."""
    kept, rows_per_cell = len(pool.sums) - pool.first_kept, layout.cells / max(layout.cost_per_row, 1)
    shares_rows = len(nodes.ranges) > 1 and len(layout.groups) < 4 * team.size
    return Plan(
        nodes,
        layout.groups,
        pool,
        np.empty(batch, JOB),
        np.empty((batch, team.size), np.int64),
        np.empty(batch, np.int64),
        np.zeros(7, np.int64),
        np.empty(kept, np.int64),
        np.empty(kept, np.int64),
        steps[0],
        steps[1],
        steps[2],
        int(KEPT_COST * rows_per_cell),
        max(int(SHARED_COST * team.size * rows_per_cell), 1024) if shares_rows else 2**62,
        max_depth - 2,
    )


def search_step(
    layout: Layout, nodes: Nodes, pool: Pool, batch: int, max_depth: int, team: Team, steps: HistogramSteps
) -> Kernel:
    work = steps.sum_histogram, steps.scan_thresholds, steps.scan_levels
    plan = make_plan(layout, nodes, pool, batch, max_depth, team, *work)
    tasks = Kernel(_sum_shard, plan), Kernel(_search_group, plan)
    return Kernel(_search, Search(plan, team.lead, *tasks, steps.narrow, steps.gather))
