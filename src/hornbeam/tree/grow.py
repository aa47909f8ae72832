"""The growth loop, for every tree method and growth policy.

Splits are *accepted* one at a time, best first or oldest first, which numbers their children. To give the
threads work, they are *tried* many at a time and ahead of their turn; one that is never accepted is undone.
"""

import numpy as np

from hornbeam.runtime import Array, Kernel, Record, compiled, invoke, select
from hornbeam.runtime.draws import substream
from hornbeam.runtime.team import parallel
from hornbeam.tree.candidates import Candidates, Rules, child_weights, leaf_score, place_of, total_of
from hornbeam.tree.nodes import DONE, END, FIRST, NEEDS_NODES, Nodes
from hornbeam.tree.queue import drop_first, put

NOISE = 2.0**-48  # of a node's score: a gain this small is rounding
NODE_DRAWS = -2  # and below, beside the draws of rows and features


class Growth(Record):
    rules: Rules
    nodes: Nodes
    candidates: Candidates
    queue: Array  # the accepted nodes that have a split
    key: int
    least_gain: float
    gamma: float  # a float32 value
    max_depth: int
    max_leaves: int
    by_gain: int  # whether the best split goes next, or the oldest
    team: Kernel
    sample_rows: Kernel | None
    quantize: Kernel
    plant: Kernel
    partition: Kernel
    choose_features: Kernel | None
    search: Kernel
    finish: Kernel


@compiled
def _open(growth: Growth, node: int, is_last: bool) -> None:
    """Decide whether a new node is worth searching, and set the score that a split must beat."""
    rules, entry, totals = growth.rules, growth.nodes.table[node], growth.nodes.totals[node]
    hess = 0.0
    for output in range(rules.width):
        hess += total_of(rules, totals, 2 * output + 1)
    entry.left, entry.number, entry.slot, entry.job, entry.feature = 0, -1, -1, -1, -1
    entry.may_split = not is_last and entry.depth < growth.max_depth and hess >= 2 * rules.least_hess
    if entry.may_split:
        entry.score = leaf_score(rules, totals, growth.nodes.bounds[node])
        for best in growth.candidates.best[place_of(growth.nodes, node)]:
            best.score, best.feature = entry.score + growth.least_gain + NOISE * abs(entry.score), -1


@compiled
def _copy(source: Array, out: Array) -> None:
    for index in range(len(source)):
        out[index] = source[index]


@compiled
def _choose(growth: Growth, node: int) -> None:
    """Keep the best of the groups' candidates if it is good enough."""
    nodes, place, winner = growth.nodes, place_of(growth.nodes, node), 0
    entry, options = nodes.table[node], growth.candidates.best[place]
    if not entry.may_split or len(options) == 0:
        return
    for group in range(1, len(options)):
        tied = (
            options[group].score == options[winner].score and options[group].feature < options[winner].feature
        )
        winner = select(options[group].score > options[winner].score or tied, group, winner)
    best = options[winner]
    entry.gain = np.float32(best.score - entry.score)
    if best.feature < 0 or entry.gain < growth.gamma:
        return
    entry.feature, entry.code, entry.threshold = best.feature, best.code, best.threshold
    entry.missing_left, entry.listed = best.missing_left, best.listed
    _copy(growth.candidates.left_totals[place, winner], nodes.left_totals[node])
    _copy(growth.candidates.listed_codes[place, winner][0 : best.listed], nodes.listed_codes[node])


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
    if sign == 0:
        return
    sent_right = nodes.totals[left + 1]
    for output in range(rules.width):
        grads = total_of(rules, sent_left, 2 * output), total_of(rules, sent_right, 2 * output)
        hessians = total_of(rules, sent_left, 2 * output + 1), total_of(rules, sent_right, 2 * output + 1)
        low, high, _ = child_weights(rules, grads, hessians, totals, bounds, output, sign)
        middle = (low + high) / 2
        nodes.bounds[left, 2 * output + (sign > 0)] = middle
        nodes.bounds[left + 1, 2 * output + (sign < 0)] = middle


@compiled
def _search(growth: Growth, first: int, end: int, key: int, is_last: bool) -> None:
    """Give new nodes their rows and find their best splits."""
    growth.nodes.batch[FIRST], growth.nodes.batch[END] = first, end
    for node in range(first, end):
        growth.nodes.keys[node] = substream(key, NODE_DRAWS - node)
        _open(growth, node, is_last)
    parallel(growth.team, growth.partition if first else growth.plant, len(growth.nodes.ranges))
    if growth.choose_features:
        invoke(growth.choose_features, key)
    invoke(growth.search)
    for node in range(first, end):
        _choose(growth, node)


@compiled
def _accept(growth: Growth, first: int, end: int, number: int, waiting: int) -> int:
    """Number some nodes, and queue those that have a split. Returns how many now wait."""
    for node in range(first, end):
        entry = growth.nodes.table[node]
        entry.number = number + node - first
        if entry.feature >= 0:
            put(growth.queue, waiting, entry.gain * growth.by_gain, entry.number, node)
            waiting += 1
    return waiting


@compiled
def _try_splits(growth: Growth, waiting: int, end: int, most: int) -> int:
    """Split the next node, and up to `most - 1` near it in the heap.

    Returns the new end of the nodes, which is past their room if that is too small.
    """
    limit = end + min(2 * most, len(growth.candidates.best))
    for entry in growth.queue[0 : min(waiting, 2 * len(growth.candidates.best))]:
        if growth.nodes.table[entry.node].left == 0 and end + 2 <= limit:
            if end + 2 <= len(growth.nodes.table):
                _split(growth.rules, growth.nodes, entry.node, end)
            end += 2
    return end


@compiled
def grow(growth: Growth, output: int, number: int, place: int) -> int:
    """Grow an output's tree of this number into `place`. Unless that is DONE, no margin has changed."""
    key, table = substream(substream(growth.key, number), output), growth.nodes.table
    if growth.sample_rows:
        invoke(growth.sample_rows, output, key)
    status = invoke(growth.quantize, output)
    if status != DONE:
        return status
    table[0].parent = table[0].depth = 0
    for bound in range(len(growth.nodes.bounds[0])):
        growth.nodes.bounds[0, bound] = growth.rules.most_weight * select(bound & 1, 1.0, -1.0)
    first, end, size, waiting, splits_left = 0, 1, 0, 0, growth.max_leaves - 1
    while first < end:
        _search(growth, first, end, key, splits_left <= min(first, 1))
        if first == 0:
            size, waiting = 1, _accept(growth, 0, 1, 0, 0)
        while waiting and splits_left and table[growth.queue[0].node].left:
            left = table[growth.queue[0].node].left
            drop_first(growth.queue, waiting)
            size, waiting, splits_left = (
                size + 2,
                _accept(growth, left, left + 2, size, waiting - 1),
                splits_left - 1,
            )
        first = end
        if splits_left:
            # A best-first split may be overtaken by the children of others, so fewer are tried early.
            unaccepted = (end - size) // 2
            end = _try_splits(growth, waiting, end, max(1, (splits_left >> growth.by_gain) - unaccepted))
        if end > len(table):
            return NEEDS_NODES
    invoke(growth.finish, place, size)
    return DONE
