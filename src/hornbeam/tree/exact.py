"""Searching a batch of nodes by trying every threshold.

Each feature's cells are sorted once. A node owns a range of them, which a split divides without disturbing
the order, so every pass is sequential but for the gradients, which are fetched ahead. Cells with the
feature's common code, zeros or blanks as a rule, are never visited: their sum is what the others leave over.
"""

import math
from typing import Any

import numpy as np

from hornbeam.data.codes import count_up_to
from hornbeam.data.layout import LANES
from hornbeam.data.ranks import ROW_MASK, Ranks
from hornbeam.data.thresholds import between
from hornbeam.runtime import Array, Kernel, Record, aligned, compiled, machine, select, simd
from hornbeam.runtime.team import Team, parallel
from hornbeam.tree.candidates import Candidates, Rules, beats, best_in_sequence, is_allowed, place_of
from hornbeam.tree.nodes import END, FIRST, Nodes, row_count, rows_of
from hornbeam.tree.rounding import PASSES, Words, halves

ENTRIES_AHEAD = 32
MOST_GROUPS = 64
LEARN, LEFT, RIGHT = range(3)


class Exact(Record):
    rules: Rules
    nodes: Nodes
    candidates: Candidates
    words: Words
    features: Array
    least_values: Array
    edges: Array
    sorted_entries: Array
    starts: Array
    tree_features: Array  # empty if the tree may use all
    direction: int  # for missing values
    entries: Array  # `sorted_entries`, divided among the nodes
    ranges: Array  # (nodes, features, 2) in `entries`
    pairs: Array  # (channels / 2, rows * 2): each row's rounded gradient and hessian
    stays: Array  # for each row, whether it went left; at the root, whether the tree learns from it
    # Scratch, for each thread:
    leaving: Array
    sums: Array  # (channels, rows + 2): the sum over missing cells, then up to each distinct value
    codes: Array  # the code of each of those


@compiled
def _unpack(job: Exact, rows: Array) -> None:
    for number in range(job.words.state[PASSES]):
        this, words = job.words.passes[number], job.words.words[number]
        pairs = job.pairs[this.channel // 2]
        for row in rows:
            grad, hess = halves(words[row])
            pairs[2 * row] = select(this.refines, pairs[2 * row], 0.0) + grad * this.grad_unit
            pairs[2 * row + 1] = select(this.refines, pairs[2 * row + 1], 0.0) + hess * this.hess_unit


@compiled
def _note_sides(job: Exact, shard: int, thread: int) -> None:
    nodes = job.nodes
    for node in range(nodes.batch[FIRST], nodes.batch[END]):
        for kind in range(len(nodes.ranges[shard])):
            stays = node & 1 if node else 1 - kind
            for row in rows_of(nodes, node, shard, kind):
                job.stays[row] = stays
    if nodes.batch[FIRST] == 0:
        _unpack(job, rows_of(nodes, 0, shard, 0))


@compiled
def _divide_entries(job: Exact, node: int, feature: int, leaving: Array) -> None:
    """Give the root, or a left child and its sibling, their entries."""
    first, end, source = job.starts[feature, 0], job.starts[feature, 1], job.sorted_entries
    if node:
        parent = job.ranges[job.nodes.table[node].parent, feature]
        first, end, source = parent[FIRST], parent[END], job.entries
    kept, left = first, 0
    for entry in source[first:end]:
        stays = job.stays[entry & ROW_MASK]
        job.entries[kept] = leaving[left] = entry
        kept, left = kept + stays, left + 1 - stays
    job.ranges[node, feature, FIRST], job.ranges[node, feature, END] = first, kept
    if node:
        job.ranges[node + 1, feature, FIRST], job.ranges[node + 1, feature, END] = kept, end
        for index in range(left):
            job.entries[kept + index] = leaving[index]


@compiled
def _accumulate(job: Exact, entries: Array, position: int, sums: Array, codes: Array) -> int:
    """Continue the running sums from `position`, moving on at each new code. Returns the last position."""
    last = position
    for channel in range(0, len(sums), 2):
        pairs, grads, hessians = job.pairs[channel // 2], sums[channel], sums[channel + 1]
        running = simd.interleave(simd.splat(grads[position], 1), simd.splat(hessians[position], 1))
        last, code = position, codes[position]
        for index in range(len(entries)):
            machine.prefetch(pairs, 2 * (entries[min(index + ENTRIES_AHEAD, len(entries) - 1)] & ROW_MASK))
            entry = entries[index]
            running += simd.load(pairs, 2 * (entry & ROW_MASK), 2)
            last, code = last + (entry >> 32 != code), entry >> 32
            grads[last], hessians[last], codes[last] = running[0], running[1], code
    return last


@compiled
def _add(values: Array, amount: float) -> None:
    for index in range(len(values)):
        values[index] += amount


@compiled
def _sum_by_value(job: Exact, node: int, column: int, sums: Array, codes: Array) -> int:
    """Fill `sums` and `codes`, and return how many distinct values the node has."""
    feature, span = job.features[column], job.ranges[node, column]
    entries = job.entries[span[FIRST] : span[END]]
    lower, has_common = (
        count_up_to(entries, (feature.common_code << 32) - 1),
        len(entries) < row_count(job.nodes, node),
    )
    codes[0], common = feature.has_missing - 1, 0
    for channel in range(len(sums)):
        sums[channel, 0] = 0.0
    common = _accumulate(job, entries[0:lower], 0, sums, codes)
    if has_common and feature.common_code != codes[common]:
        common += 1
        codes[common] = feature.common_code
        for channel in range(len(sums)):
            sums[channel, common] = sums[channel, common - 1]
    last = _accumulate(job, entries[lower:], common, sums, codes)
    for channel in range(len(sums) if has_common else 0):
        _add(sums[channel][common : last + 1], job.nodes.totals[node, channel] - sums[channel, last])
    return last


@compiled
def _record(job: Exact, best: Any, codes: Array, position: int, last: int) -> None:
    feature = job.features[best.feature]
    values = job.least_values[feature.first_edge : feature.first_edge + feature.bins]
    below, above = (
        values[codes[max(position, 1)] - feature.has_missing],
        values[codes[min(position + 1, last)] - feature.has_missing],
    )
    if position == 0:
        best.threshold = between(-math.inf, above - (abs(above) + 1e-6), above) if above < math.inf else above
    elif position == last:
        best.threshold = between(below, below + (abs(below) + 1e-6), math.inf)
    else:
        best.threshold = between(below, np.float64(np.float32(below) + np.float32(above)) / 2, above)
    best.code, best.listed = feature.has_missing - 1, 0
    if best.threshold > -math.inf:
        best.code += count_up_to(values, best.threshold)
        best.code -= (
            best.code >= feature.has_missing and values[best.code - feature.has_missing] == best.threshold
        )
    if job.direction == LEARN and not feature.learns_missing:
        best.missing_left = best.threshold > 0


@compiled
def _scan(job: Exact, node: int, group: int, column: int, thread: int) -> None:
    sums, codes, feature, place = (
        job.sums[thread],
        job.codes[thread],
        job.features[column],
        place_of(job.nodes, node),
    )
    best, last = job.candidates.best[place, group], _sum_by_value(job, node, column, sums, codes)
    # Upwards with missing values on the right, then downwards with them on the left.
    upwards = job.direction == RIGHT or (
        job.direction == LEARN and feature.learns_missing == 1 and feature.bins > 1
    )
    for missing_left in range(1 - upwards, (2 - (job.direction == RIGHT)) * (last > 0)):
        for channel in range(len(sums) if upwards else 0):
            _add(sums[channel][1 : last + 1], select(missing_left, sums[channel, 0], -sums[channel, 0]))
        largest = job.least_values[feature.first_edge + codes[last] - feature.has_missing]
        first, end = 1 - missing_left, last + (missing_left == 0 and largest < math.inf)
        children_score, position = best_in_sequence(
            job.rules, job.nodes, node, sums, (first, end, missing_left), column, best.score
        )
        if beats(best, children_score, column):
            best.score, best.feature, best.missing_left = children_score, column, missing_left
            for channel in range(len(sums)):
                job.candidates.left_totals[place, group, channel] = sums[channel, position]
            _record(job, best, codes, position, last)


@compiled
def _search_group(job: Exact, group: int, thread: int) -> None:
    nodes, groups = job.nodes, len(job.candidates.best[0])
    for column in range(len(job.features) * group // groups, len(job.features) * (group + 1) // groups):
        if len(job.tree_features) and not job.tree_features[column]:
            continue
        for node in range(nodes.batch[FIRST], nodes.batch[END]):
            if node == 0 or (node & 1 and nodes.table[node].may_split + nodes.table[node + 1].may_split):
                _divide_entries(job, node, column, job.leaving[thread])
            span = job.ranges[node, column]
            may_split = nodes.table[node].may_split and span[FIRST] < span[END]  # else it has one value
            if may_split and is_allowed(job.candidates, place_of(nodes, node), column):
                _scan(job, node, group, column, thread)


class ExactSteps(Record):
    job: Exact
    team: Kernel
    note_sides: Kernel
    search_group: Kernel


@compiled
def _search(steps: ExactSteps) -> None:
    parallel(steps.team, steps.note_sides, len(steps.job.nodes.ranges))
    parallel(steps.team, steps.search_group, len(steps.job.candidates.best[0]))


def exact_step(
    ranks: Ranks,
    rules: Rules,
    nodes: Nodes,
    candidates: Candidates,
    words: Words,
    tree_features: Array | None,
    direction: str,
    team: Team,
) -> Kernel:
    rows, (capacity, channels) = ranks.codes.rows, nodes.totals.shape
    room = (rows // LANES + 4) * LANES
    job = Exact(
        rules,
        nodes,
        candidates,
        words,
        ranks.cuts.features,
        ranks.cuts.least_values,
        ranks.cuts.edges,
        ranks.entries,
        ranks.starts,
        np.empty(0, np.uint8) if tree_features is None else tree_features,
        ("learn", "left", "right").index(direction),
        np.empty_like(ranks.entries),
        np.empty((capacity, len(ranks.starts), 2), np.int64),
        aligned((channels // 2, 2 * rows), np.float64),
        np.empty(rows, np.uint8),
        np.empty((team.size, room), np.int64),
        aligned((team.size, channels, room), np.float64),
        np.empty((team.size, room), np.int32),
    )
    return Kernel(_search, ExactSteps(job, team.lead, Kernel(_note_sides, job), Kernel(_search_group, job)))
