"""The growth loop, for every tree method and growth policy."""

from typing import Any

import numpy as np

from hornbeam.runtime import Array, Kernel, Record, compiled, invoke, select
from hornbeam.runtime.draws import substream
from hornbeam.runtime.team import parallel
from hornbeam.tree.candidates import Candidates, Rules, child_weights, leaf_score, place_of
from hornbeam.tree.nodes import END, FIRST, Nodes

NOISE = 2.0**-48  # of a node's score: a gain this small is rounding
WAITING = np.dtype([("priority", np.float64), ("node", np.int64)])


class Growth(Record):
    rules: Rules
    nodes: Nodes
    candidates: Candidates
    queue: Array  # WAITING: a heap of the nodes that have a split
    key: int
    least_gain: float
    gamma: float  # a float32 value
    max_depth: int
    max_leaves: int
    by_gain: int  # whether the best split goes next, or the oldest
    team: Kernel
    sample_rows: Kernel | None
    round_gradients: Kernel
    plant: Kernel
    partition: Kernel
    choose_features: Kernel | None
    search: Kernel
    finish: Kernel


@compiled
def _goes_before(waiting: Any, priority: float, node: int) -> bool:
    return bool(waiting.priority > priority or (waiting.priority == priority and waiting.node < node))


@compiled
def _place(queue: Array, hole: int, priority: float, node: int) -> None:
    """Fill a hole at the bottom of the heap, moving it up as far as the node belongs."""
    while hole > 0 and not _goes_before(queue[(hole - 1) >> 1], priority, node):
        queue[hole], hole = queue[(hole - 1) >> 1], (hole - 1) >> 1
    queue[hole].priority, queue[hole].node = priority, node


@compiled
def _take_next(queue: Array, size: int) -> int:
    node: int = queue[0].node
    hole, child = 0, 1
    while child < size - 1:
        child += child + 2 < size and _goes_before(queue[child + 1], queue[child].priority, queue[child].node)
        queue[hole], hole, child = queue[child], child, 2 * child + 1
    _place(queue, hole, queue[size - 1].priority, queue[size - 1].node)
    return node


@compiled
def _open(growth: Growth, node: int, leaves: int) -> None:
    """Decide whether a new node is worth searching, and set the score that a split must beat."""
    rules, entry, totals = growth.rules, growth.nodes.table[node], growth.nodes.totals[node]
    hess = 0.0
    for output in range(rules.width):
        hess += totals[2 * output + 1]
    entry.left, entry.slot, entry.feature = 0, -1, -1
    entry.may_split = (
        (entry.depth < growth.max_depth) & (leaves < growth.max_leaves) & (hess >= 2 * rules.least_hess)
    )
    if entry.may_split:
        entry.score = leaf_score(rules, totals, growth.nodes.bounds[node])
        for best in growth.candidates.best[place_of(growth.nodes, node)]:
            best.score, best.feature = entry.score + growth.least_gain + NOISE * abs(entry.score), -1


@compiled
def _copy(source: Array, out: Array) -> None:
    for index in range(len(source)):
        out[index] = source[index]


@compiled
def _choose(growth: Growth, node: int) -> float:
    """Keep the best of the groups' candidates if it is good enough. Returns its gain, or -1."""
    nodes, place, winner = growth.nodes, place_of(growth.nodes, node), 0
    entry, options = nodes.table[node], growth.candidates.best[place]
    if not entry.may_split or len(options) == 0:
        return -1.0
    for group in range(1, len(options)):
        tied = (
            options[group].score == options[winner].score and options[group].feature < options[winner].feature
        )
        winner = select(options[group].score > options[winner].score or tied, group, winner)
    best = options[winner]
    gain = np.float64(np.float32(best.score - entry.score))
    if best.feature < 0 or gain < growth.gamma:
        return -1.0
    entry.feature, entry.code, entry.threshold = best.feature, best.code, best.threshold
    entry.missing_left, entry.listed = best.missing_left, best.listed
    _copy(growth.candidates.left_totals[place, winner], nodes.left_totals[node])
    _copy(growth.candidates.listed_codes[place, winner][0 : best.listed], nodes.listed_codes[node])
    return gain


@compiled
def _split(rules: Rules, nodes: Nodes, node: int, left: int) -> None:
    totals, sent_left, bounds = nodes.totals[node], nodes.left_totals[node], nodes.bounds[node]
    nodes.table[node].left = left
    for child in range(left, left + 2):
        nodes.table[child].parent, nodes.table[child].depth = node, nodes.table[node].depth + 1
        for channel in range(len(totals)):
            nodes.totals[child, channel] = select(
                child == left, sent_left[channel], totals[channel] - sent_left[channel]
            )
        _copy(bounds, nodes.bounds[child])
    sign = rules.signs[nodes.table[node].feature]
    for output in range(rules.width if sign else 0):
        low, high, _ = child_weights(
            rules, sent_left[2 * output], sent_left[2 * output + 1], totals, bounds, output, sign
        )
        nodes.bounds[left, 2 * output + (sign > 0)] = nodes.bounds[left + 1, 2 * output + (sign < 0)] = (
            low + high
        ) / 2


@compiled
def grow(growth: Growth, output: int, number: int, place: int) -> bool:
    """Grow an output's tree of this number into `place`. Tells whether the gradients were finite."""
    key = substream(substream(growth.key, number), output)
    nodes, batch, shards = growth.nodes, growth.nodes.batch, len(growth.nodes.ranges)
    if growth.sample_rows:
        invoke(growth.sample_rows, output, key)
    if not invoke(growth.round_gradients, output):
        return False
    nodes.table[0].parent = nodes.table[0].depth = 0
    for bound in range(len(nodes.bounds[0])):
        nodes.bounds[0, bound] = growth.rules.most_weight * select(bound & 1, 1.0, -1.0)
    first, end, waiting = 0, 1, 0
    while first < end:
        batch[FIRST], batch[END] = first, end
        parallel(growth.team, growth.partition if first else growth.plant, shards)
        for node in range(first, end):
            _open(growth, node, (end + 1) // 2)
        if growth.choose_features:
            invoke(growth.choose_features, key)
        invoke(growth.search)
        for node in range(first, end):
            gain = _choose(growth, node)
            if gain >= 0:
                _place(growth.queue, waiting, gain * growth.by_gain, node)
                waiting += 1
        first = end
        while waiting and end - first < len(growth.candidates.best) and (end + 1) // 2 < growth.max_leaves:
            _split(growth.rules, nodes, _take_next(growth.queue, waiting), end)
            waiting, end = waiting - 1, end + 2
    invoke(growth.finish, place)
    return True
