"""Searching a batch of nodes by trying every threshold.

Cells are sorted once, by feature and value. In each group of features a node owns a range of them, which a
split divides without disturbing the order, so every pass is sequential but for the gradients, which are
fetched ahead. Cells with their feature's common code, zeros or blanks as a rule, are never visited: their sum
is what the others leave over. Nor is a feature of which a node has no other cell.
"""

import math
from typing import Any

import numpy as np

from hornbeam.data.layout import LANES
from hornbeam.data.ranks import ROW_MASK, Ranks
from hornbeam.data.thresholds import between
from hornbeam.runtime import Array, Kernel, Record, aligned, compiled, machine, select, simd
from hornbeam.runtime.bisection import count_up_to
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
    group_starts: Array  # the first feature of each group
    first_codes: Array  # added to a feature's codes in `entries`, so that they ascend throughout its group
    entries: Array  # `sorted_entries`, divided among the nodes
    ranges: Array  # (groups, nodes, 2) in `entries`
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
def _plant_entries(job: Exact, group: int) -> None:
    first = kept = job.starts[job.group_starts[group], 0]
    for column in range(job.group_starts[group], job.group_starts[group + 1]):
        if len(job.tree_features) == 0 or job.tree_features[column]:
            for entry in job.sorted_entries[job.starts[column, 0] : job.starts[column, 1]]:
                job.entries[kept] = entry + (job.first_codes[column] << 32)
                kept += job.stays[entry & ROW_MASK]
    job.ranges[group, 0, FIRST], job.ranges[group, 0, END] = first, kept


@compiled
def _divide_entries(job: Exact, node: int, ranges: Array, leaving: Array) -> None:
    """Give a left child and its sibling their entries."""
    parent = ranges[job.nodes.table[node].parent]
    kept, left = parent[FIRST], 0
    for entry in job.entries[parent[FIRST] : parent[END]]:
        stays = job.stays[entry & ROW_MASK]
        job.entries[kept] = leaving[left] = entry
        kept, left = kept + stays, left + 1 - stays
    ranges[node, FIRST], ranges[node, END] = parent[FIRST], kept
    ranges[node + 1, FIRST], ranges[node + 1, END] = kept, parent[END]
    for index in range(left):
        job.entries[kept + index] = leaving[index]


@compiled
def _accumulate(job: Exact, entries: Array, first_code: int, position: int, sums: Array, codes: Array) -> int:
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
            last, code = last + ((entry >> 32) - first_code != code), (entry >> 32) - first_code
            grads[last], hessians[last], codes[last] = running[0], running[1], code
    return last


@compiled
def _add(values: Array, amount: float) -> None:
    for index in range(len(values)):
        values[index] += amount


@compiled
def _sum_by_value(job: Exact, node: int, column: int, entries: Array, sums: Array, codes: Array) -> int:
    """Fill `sums` and `codes`, and return how many distinct values the node has."""
    feature, first_code = job.features[column], job.first_codes[column]
    lower = count_up_to(entries, ((first_code + feature.common_code) << 32) - 1)
    has_common = len(entries) < row_count(job.nodes, node)
    codes[0], common = feature.has_missing - 1, 0
    for channel in range(len(sums)):
        sums[channel, 0] = 0.0
    common = _accumulate(job, entries[0:lower], first_code, 0, sums, codes)
    if has_common and feature.common_code != codes[common]:
        common += 1
        codes[common] = feature.common_code
        for channel in range(len(sums)):
            sums[channel, common] = sums[channel, common - 1]
    last = _accumulate(job, entries[lower:], first_code, common, sums, codes)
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
def _scan(job: Exact, node: int, group: int, column: int, entries: Array, thread: int) -> None:
    sums, codes, feature, place = (
        job.sums[thread],
        job.codes[thread],
        job.features[column],
        place_of(job.nodes, node),
    )
    best, last = job.candidates.best[place, group], _sum_by_value(job, node, column, entries, sums, codes)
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
def _scan_features(job: Exact, node: int, group: int, thread: int) -> None:
    first, end, column = job.ranges[group, node, FIRST], job.ranges[group, node, END], job.group_starts[group]
    while first < end:
        later = job.first_codes[column : job.group_starts[group + 1]]
        column += count_up_to(later, job.entries[first] >> 32) - 1
        end_code = job.first_codes[column] + job.features[column].bins + job.features[column].has_missing
        count = count_up_to(job.entries[first:end], (end_code << 32) - 1)
        if is_allowed(job.candidates, place_of(job.nodes, node), column):
            _scan(job, node, group, column, job.entries[first : first + count], thread)
        first += count


@compiled
def _search_group(job: Exact, group: int, thread: int) -> None:
    nodes = job.nodes
    for node in range(nodes.batch[FIRST], nodes.batch[END]):
        if node == 0:
            _plant_entries(job, group)
        elif node & 1 and nodes.table[node].may_split + nodes.table[node + 1].may_split:
            _divide_entries(job, node, job.ranges[group], job.leaving[thread])
        if nodes.table[node].may_split:
            _scan_features(job, node, group, thread)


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
    room, groups = (rows // LANES + 4) * LANES, candidates.best.shape[1]
    group_starts = len(ranks.starts) * np.arange(groups + 1) // groups
    first_edges = ranks.cuts.features["first_edge"]
    group_sizes = np.diff(np.append(ranks.starts[group_starts[:-1], 0], len(ranks.entries)))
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
        group_starts,
        first_edges - first_edges[group_starts[:-1]].repeat(np.diff(group_starts)),
        np.empty_like(ranks.entries),
        np.empty((groups, capacity, 2), np.int64),
        aligned((channels // 2, 2 * rows), np.float64),
        np.empty(rows, np.uint8),
        np.empty((team.size, group_sizes.max() + 1), np.int64),
        aligned((team.size, channels, room), np.float64),
        np.empty((team.size, room), np.int32),
    )
    return Kernel(_search, ExactSteps(job, team.lead, Kernel(_note_sides, job), Kernel(_search_group, job)))
