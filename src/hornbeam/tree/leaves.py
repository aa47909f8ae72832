"""Finishing a tree: weights, gains and covers from sums at full precision, and its effect on the margins."""

from typing import Any, Self

import numpy as np

from hornbeam.data.gradients import Gradients
from hornbeam.data.layout import LANES
from hornbeam.model.forest import NODE
from hornbeam.runtime import Array, Const, Kernel, Record, aligned, compiled, machine, select, simd
from hornbeam.runtime.peers import Company
from hornbeam.runtime.team import parallel, share
from hornbeam.tree.candidates import Rules, leaf_score, leaf_weight, total_of
from hornbeam.tree.nodes import END, Nodes, rows_of
from hornbeam.tree.quantize import PackedGradients, nearest, remainder, scales_of
from hornbeam.tree.weights import RowWeights, copies_of, scale_of

RUN, RUN_ITEMS = 256, 512
NODE_CELLS = 8  # four pairs of sums, taken in turn, so that rows of one leaf do not wait for each other


class Grown(Record):
    """Finished trees, each in a *place*. A categorical node's `category_count` counts its `listed_codes`."""

    sizes: Array
    nodes: Array  # (places, capacity) NODE
    values: Array  # (places, capacity, width)
    weights: Array
    listed_codes: Array
    learning_rate: Array  # one item

    @classmethod
    def empty(cls, places: int, capacity: int, width: int, listed: int, learning_rate: Array) -> Self:
        values, weights = (np.empty((places, capacity, width), np.float32) for _ in range(2))
        listed_codes = np.empty((places, capacity, listed), np.int32)
        return cls(
            np.zeros(places, np.int64),
            np.zeros((places, capacity), NODE),
            values,
            weights,
            listed_codes,
            learning_rate,
        )


class Leaves(Record):
    nodes: Nodes
    gradients: Gradients
    weights: RowWeights
    words: PackedGradients
    sums: Array  # (shards, leaf planes, nodes * NODE_CELLS) int64
    is_tiered: Const
    steps: Array  # (width, nodes): what a row in each node adds to its margin


@compiled
def label_rows(nodes: Nodes, shard: int) -> None:
    for node in range(nodes.batch[END]):
        for kind in range(len(nodes.ranges[shard]) if nodes.table[node].left == 0 else 0):
            for row in rows_of(nodes, node, shard, kind):
                nodes.leaf_of[row] = node


@compiled
def leaf_terms(job: Leaves, plane: Any, scales: tuple[float, float], row: int) -> tuple[int, int]:
    """What a row adds to its leaf's gradient and hessian, in the units of one of the leaf planes."""
    weight, copies = scale_of(job.weights, row), copies_of(job.weights, row)
    grad, hess = (
        job.gradients.grad[plane.output, row] * weight,
        job.gradients.hess[plane.output, row] * weight,
    )
    if job.is_tiered and plane.refines:
        grad, hess = remainder(grad, plane.coarser_grad_unit), remainder(hess, plane.coarser_hess_unit)
    return copies * nearest(grad * scales[0]), copies * nearest(hess * scales[1])


@compiled
def _sum_plane(job: Leaves, plane: Any, first: int, end: int, sums: Array) -> None:
    scales, pairs = scales_of(plane), machine.on_stack(np.int64, RUN_ITEMS)
    for start in range(first, end, RUN):
        count, leaves = min(RUN, end - start), job.nodes.leaf_of[start:]
        for index in range(count):  # apart, since this loop vectorises
            pairs[2 * index], pairs[2 * index + 1] = leaf_terms(job, plane, scales, start + index)
        for index in range(count):
            cell = NODE_CELLS * leaves[index] + 2 * index % NODE_CELLS
            simd.store(sums, cell, simd.load(sums, cell, 2) + simd.load(pairs, 2 * index, 2))


@compiled
def _sum_leaves(job: Leaves, shard: int, thread: int) -> None:
    if len(job.nodes.order):  # else the pages have labelled their rows
        label_rows(job.nodes, shard)
    first, end = share(len(job.nodes.leaf_of), shard, len(job.sums))
    for number in range(len(job.words.leaf_planes)):
        job.sums[shard, number][0 : NODE_CELLS * job.nodes.batch[END]] = 0
        _sum_plane(job, job.words.leaf_planes[number], first, end, job.sums[shard, number])


@compiled
def _add_to_margins(job: Leaves, shard: int, thread: int) -> None:
    first, end = share(len(job.nodes.leaf_of), shard, len(job.sums))
    for output in range(len(job.steps)):
        margins, steps = job.gradients.margins[job.words.leaf_planes[output].output], job.steps[output]
        whole_end = end - (end - first) % LANES
        for row in range(first, whole_end, LANES):
            step = simd.convert(simd.gather(steps, job.nodes.leaf_of, row, 1, LANES), np.float64)
            simd.store(margins, row, simd.load(margins, row, LANES) + step)
        for row in range(whole_end, end):
            margins[row] += steps[job.nodes.leaf_of[row]]


class Finishing(Record):
    leaves: Leaves
    rules: Rules
    grown: Grown
    prune_below: float  # `exact` applies gamma only now, from the bottom up
    team: Kernel
    for_sums: Kernel  # a `Company.tallying`
    sum_leaves: Kernel
    add_to_margins: Kernel


@compiled
def _total_up(job: Leaves, node: int) -> None:
    left = job.nodes.table[node].left
    for number in range(len(job.words.leaf_planes)):
        sums, total = job.sums[0, number], simd.splat(0, NODE_CELLS)
        for child in range(left, left + 2 * (left > 0)):
            total += simd.load(sums, NODE_CELLS * child, NODE_CELLS)
        for shard in range(len(job.sums)):
            total += simd.load(job.sums[shard, number], NODE_CELLS * node, NODE_CELLS)
        simd.store(sums, NODE_CELLS * node, total)
        grads, hessians = simd.deinterleave(total)
        plane = job.words.leaf_planes[number]
        job.nodes.totals[node, plane.channel] = simd.total(grads) * plane.grad_unit
        job.nodes.totals[node, plane.channel + 1] = simd.total(hessians) * plane.hess_unit


@compiled
def _describe_split(job: Finishing, place: int, node: int) -> None:
    """Write the split of a node whose children are already written, unless it is not to be kept."""
    table, entry = job.leaves.nodes.table, job.leaves.nodes.table[node]
    out, left = job.grown.nodes[place, entry.number], entry.left
    left = select(table[left].number > 0, left, 0)
    out.gain = select(left, table[left].score + table[left + 1].score - entry.score, 0.0)
    if out.gain < job.prune_below and table[left].left + table[left + 1].left == 0:
        left = 0
    entry.left, out.left = left, table[left].number
    out.feature, out.threshold = select(left, entry.feature, 0), select(left, entry.threshold, 0.0)
    out.default_left, out.category_count = select(left, entry.missing_left, 0), select(left, entry.listed, 0)
    for index in range(out.category_count):
        job.grown.listed_codes[place, entry.number, index] = job.leaves.nodes.listed_codes[node, index]


@compiled
def _describe(job: Finishing, place: int, node: int) -> None:
    nodes, grown, cover = job.leaves.nodes, job.grown, 0.0
    entry, totals, bounds = nodes.table[node], nodes.totals[node], nodes.bounds[node]
    entry.score = leaf_score(job.rules, totals, bounds)
    _describe_split(job, place, node)
    for output in range(job.rules.width):
        grad, hess = total_of(job.rules, totals, 2 * output), total_of(job.rules, totals, 2 * output + 1)
        weight = leaf_weight(job.rules, grad, hess, bounds, output)
        grown.weights[place, entry.number, output] = weight
        grown.values[place, entry.number, output] = select(entry.left, 0.0, weight * grown.learning_rate[0])
        cover += hess
    grown.nodes[place, entry.number].cover = cover


@compiled
def _finish(job: Finishing, place: int, size: int) -> None:
    leaves, table, searched = job.leaves, job.leaves.nodes.table, job.leaves.nodes.batch[END]
    parallel(job.for_sums, job.sum_leaves, len(leaves.sums))
    for node in range(searched - 1, -1, -1):
        _total_up(leaves, node)
        if table[node].number >= 0:
            _describe(job, place, node)
        else:
            table[node].left = 0
    for output in range(len(leaves.steps)):
        steps = leaves.steps[output]
        for node in range(searched):
            undone = node > 0 and table[table[node].parent].left == 0
            steps[node] = (
                steps[table[node].parent] if undone else job.grown.values[place, table[node].number, output]
            )
    job.grown.sizes[place] = size
    parallel(job.team, job.add_to_margins, len(leaves.sums))


def finishing_step(
    rules: Rules,
    nodes: Nodes,
    gradients: Gradients,
    weights: RowWeights,
    words: PackedGradients,
    grown: Grown,
    prune_below: float,
    company: Company,
) -> Kernel:
    capacity = len(nodes.table)
    sums = aligned((company.team.size, len(words.leaf_planes), NODE_CELLS * capacity), np.int64)
    steps = np.empty((rules.width, capacity), np.float32)
    leaves = Leaves(nodes, gradients, weights, words, sums, rules.is_tiered, steps)
    parts = Kernel(_sum_leaves, leaves), Kernel(_add_to_margins, leaves)
    leads = company.team.lead, company.tallying(sums, np.add, lambda: NODE_CELLS * int(nodes.batch[END]))
    return Kernel(_finish, Finishing(leaves, rules, grown, prune_below, *leads, *parts))
