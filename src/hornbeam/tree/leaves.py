"""Finishing a tree: weights, gains and covers from sums at full precision, and its effect on the margins."""

from typing import Self

import numpy as np

from hornbeam.data.gradients import Gradients
from hornbeam.model.forest import NODE
from hornbeam.runtime import Array, Kernel, Record, aligned, compiled, select
from hornbeam.runtime.team import Team, parallel, share
from hornbeam.tree.candidates import Rules, leaf_score, leaf_weight
from hornbeam.tree.nodes import END, Nodes, rows_of
from hornbeam.tree.rounding import OUTPUT, Words, nearest
from hornbeam.tree.weights import RowWeights, copies_of, scale_of


class Grown(Record):
    """Finished trees, each in a *place*. A categorical node's `category_count` counts its `listed_codes`."""

    sizes: Array
    nodes: Array  # (places, capacity) NODE
    values: Array  # (places, capacity, width)
    weights: Array
    listed_codes: Array
    learning_rate: Array  # one item

    @classmethod
    def empty(cls, places: int, capacity: int, width: int, listed: int) -> Self:
        values, weights = (np.empty((places, capacity, width), np.float32) for _ in range(2))
        listed_codes = np.empty((places, capacity, listed), np.int32)
        return cls(
            np.zeros(places, np.int64),
            np.zeros((places, capacity), NODE),
            values,
            weights,
            listed_codes,
            np.ones(1),
        )


class Leaves(Record):
    nodes: Nodes
    gradients: Gradients
    weights: RowWeights
    words: Words
    leaf_of: Array  # for each row
    sums: Array  # (shards, width, nodes, 2) int64
    unit_share: float  # of a channel's ceiling
    steps: Array  # (width, nodes): what a row in each node adds to its margin


@compiled
def _sum_leaves(job: Leaves, shard: int, thread: int) -> None:
    nodes, leaf_of = job.nodes, job.leaf_of
    for node in range(nodes.batch[END]):
        for kind in range(len(nodes.ranges[shard]) if nodes.table[node].left == 0 else 0):
            for row in rows_of(nodes, node, shard, kind):
                leaf_of[row] = node
    first, end = share(len(leaf_of), shard, len(nodes.ranges))
    for output in range(len(job.steps)):
        grad = job.gradients.grad[job.words.state[OUTPUT] + output]
        hess, sums = job.gradients.hess[job.words.state[OUTPUT] + output], job.sums[shard, output]
        grad_scale = 1 / (job.words.ceilings[2 * output] * job.unit_share)
        hess_scale = 1 / (job.words.ceilings[2 * output + 1] * job.unit_share)
        for node in range(nodes.batch[END]):
            sums[node, 0] = sums[node, 1] = 0
        for row in range(first, end):
            scale, copies, leaf = scale_of(job.weights, row), copies_of(job.weights, row), leaf_of[row]
            sums[leaf, 0] += copies * nearest(grad[row] * scale * grad_scale)
            sums[leaf, 1] += copies * nearest(hess[row] * scale * hess_scale)


@compiled
def _add_to_margins(job: Leaves, shard: int, thread: int) -> None:
    first, end = share(len(job.leaf_of), shard, len(job.nodes.ranges))
    for output in range(len(job.steps)):
        margins, steps = job.gradients.margins[job.words.state[OUTPUT] + output], job.steps[output]
        for row in range(first, end):
            margins[row] += steps[job.leaf_of[row]]


class Finishing(Record):
    leaves: Leaves
    rules: Rules
    grown: Grown
    prune_below: float  # `exact` applies gamma only now, from the bottom up
    team: Kernel
    sum_leaves: Kernel
    add_to_margins: Kernel


@compiled
def _total_up(job: Leaves, node: int) -> None:
    left = job.nodes.table[node].left
    for channel in range(2 * len(job.steps)):
        output, kind = divmod(channel, 2)
        total = job.sums[0, output, left, kind] + job.sums[0, output, left + 1, kind] if left else 0
        for shard in range(len(job.sums)):
            total += job.sums[shard, output, node, kind]
        job.sums[0, output, node, kind] = total
        job.nodes.totals[node, channel] = total * job.words.ceilings[channel] * job.unit_share


@compiled
def _describe(job: Finishing, place: int, node: int) -> None:
    """Write a node whose children are already written."""
    nodes, grown = job.leaves.nodes, job.grown
    entry, out, totals, bounds = (
        nodes.table[node],
        grown.nodes[place, node],
        nodes.totals[node],
        nodes.bounds[node],
    )
    entry.score, left, cover = leaf_score(job.rules, totals, bounds), entry.left, 0.0
    out.gain = nodes.table[left].score + nodes.table[left + 1].score - entry.score if left else 0.0
    if left and out.gain < job.prune_below and nodes.table[left].left + nodes.table[left + 1].left == 0:
        entry.left = left = 0
    out.left, out.feature, out.threshold = (
        left,
        select(left, entry.feature, 0),
        select(left, entry.threshold, 0.0),
    )
    out.default_left, out.category_count = select(left, entry.missing_left, 0), select(left, entry.listed, 0)
    for index in range(out.category_count):
        grown.listed_codes[place, node, index] = nodes.listed_codes[node, index]
    for output in range(job.rules.width):
        weight = leaf_weight(job.rules, totals[2 * output], totals[2 * output + 1], bounds, output)
        grown.weights[place, node, output] = weight
        grown.values[place, node, output] = select(left, 0.0, weight * grown.learning_rate[0])
        cover += totals[2 * output + 1]
    out.cover = cover


@compiled
def _finish(job: Finishing, place: int) -> None:
    leaves, table, size = job.leaves, job.leaves.nodes.table, job.leaves.nodes.batch[END]
    parallel(job.team, job.sum_leaves, len(leaves.sums))
    for node in range(size - 1, -1, -1):
        _total_up(leaves, node)
        _describe(job, place, node)
    for output in range(len(leaves.steps)):
        for node in range(size):
            pruned = node > 0 and table[table[node].parent].left == 0
            steps = leaves.steps[output]
            steps[node] = steps[table[node].parent] if pruned else job.grown.values[place, node, output]
    job.grown.sizes[place] = size
    parallel(job.team, job.add_to_margins, len(leaves.sums))


def finishing_step(
    rules: Rules,
    nodes: Nodes,
    gradients: Gradients,
    weights: RowWeights,
    words: Words,
    grown: Grown,
    prune_below: float,
    team: Team,
) -> Kernel:
    capacity, bits = len(nodes.table), min(50, 62 - weights.total_copies.bit_length())
    leaf_of = aligned(nodes.order.shape[1], np.int32)
    sums, steps = (
        aligned((team.size, rules.width, capacity + 4, 2), np.int64),
        np.empty((rules.width, capacity)),
    )
    leaves = Leaves(nodes, gradients, weights, words, leaf_of, sums, 2.0**-bits, steps)
    parts = Kernel(_sum_leaves, leaves), Kernel(_add_to_margins, leaves)
    return Kernel(_finish, Finishing(leaves, rules, grown, prune_below, team.lead, *parts))
