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
from hornbeam.data.thresholds import ABOVE_ALL, between
from hornbeam.runtime import Array, Kernel, Record, aligned, compiled, machine, select, simd
from hornbeam.runtime.bisection import count_up_to
from hornbeam.runtime.team import Team, parallel
from hornbeam.tree.candidates import Candidates, Rules, beats, best_in_sequence, is_allowed, place_of
from hornbeam.tree.nodes import END, FIRST, Nodes, row_count, rows_of
from hornbeam.tree.quantize import PackedGradients, unpack

ENTRIES_AHEAD, CACHED_ROWS = 32, 2**16
MOST_GROUPS = 64
LEARN, LEFT, RIGHT = range(3)


class Exact(Record):
    rules: Rules
    nodes: Nodes
    candidates: Candidates
    words: PackedGradients
    features: Array
    least_values: Array
    edges: Array
    sorted_entries: Array
    starts: Array
    tree_features: Array  # empty if the tree may use all
    direction: int  # for missing values
    group_starts: Array  # the first feature of each group
    first_codes: Array  # added to a feature's codes in `entries`, so that they ascend throughout its group
    entries: Array  # `sorted_entries`, divided among the nodes. Every item names some row
    ranges: Array  # (groups, nodes, 2) in `entries`
    stays: Array  # for each row, whether it went left; at the root, whether the tree learns from it
    # Scratch, for each thread:
    leaving: Array
    sums: Array  # (channels, rows + 2): the sum over missing cells, then up to each distinct value
    codes: Array  # the code of each of those


@compiled
def _note_sides(job: Exact, shard: int, thread: int) -> None:
    nodes = job.nodes
    for node in range(nodes.batch[FIRST], nodes.batch[END]):
        for kind in range(len(nodes.ranges[shard])):
            stays = node & 1 if node else 1 - kind
            for row in rows_of(nodes, node, shard, kind):
                job.stays[row] = stays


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
def _of_rows(job: Exact, values: Array, index: int) -> Any:
    """The values of the rows of a vector of entries."""
    return simd.gather(values, simd.reinterpret(job.entries, np.uint32), 2 * index, 2, LANES)


@compiled
def _divide_entries(job: Exact, node: int, ranges: Array, leaving: Array) -> None:
    """Give a left child and its sibling their entries."""
    first, end = ranges[job.nodes.table[node].parent, FIRST], ranges[job.nodes.table[node].parent, END]
    own, kept, left = job.entries[0:end], first, 0
    for index in range(first, end, LANES):
        entries, inside = simd.load(job.entries, index, LANES), simd.lane_numbers(LANES) < end - index
        stays = inside & (simd.convert(_of_rows(job, job.stays, index), np.int64) > 0)
        simd.store_inside(own, kept, simd.compress(entries, stays))
        simd.store(leaving, left, simd.compress(entries, ~stays))
        count = machine.count_bits(simd.bits(stays))
        kept, left = kept + count, left + LANES - count
    ranges[node, FIRST], ranges[node, END] = first, kept
    ranges[node + 1, FIRST], ranges[node + 1, END] = kept, end
    for index in range(end - kept):
        own[kept + index] = leaving[index]


@compiled
def _write_sums(out: Array, place: int, values: Any, below: float, ends: Any, adds: bool) -> float:
    """Write the running sum at the lanes that end a code, and return it after the last lane."""
    running = simd.running_sums(values)
    sums = simd.compress(running + below, ends)
    simd.store(out, place, sums + simd.load(out, place, LANES) if adds else sums)
    after: float = below + running[LANES - 1]
    return after


@compiled
def _accumulate(job: Exact, span: Any, first_code: int, position: int, sums: Array, codes: Array) -> int:
    """Continue the running sums from `position`, moving on at each new code. Returns the last position."""
    (first, end), entries, lanes = span, job.entries, simd.lane_numbers(LANES)
    start = place = position + (first == end or (entries[first] >> 32) - first_code != codes[position])
    for number in range(job.words.state[0].planes):
        this, words, place = job.words.planes[number], job.words.values[number], start
        grads, hessians, adds = sums[this.channel], sums[this.channel + 1], this.adds == 1
        grad, hess = select(adds, 0.0, grads[position]), select(adds, 0.0, hessians[position])
        for index in range(first, end, LANES):
            for ahead in range(LANES if len(words) > CACHED_ROWS else 0):
                machine.prefetch(words, entries[index + ENTRIES_AHEAD + ahead] & ROW_MASK)
            own, following = (
                simd.load(entries, index, LANES) >> 32,
                simd.load(entries, index + 1, LANES) >> 32,
            )
            ends = (lanes == end - 1 - index) | ((lanes < end - index) & (own != following))
            new_grads, new_hessians = unpack(_of_rows(job, words, index), this.grad_unit, this.hess_unit)
            grad = _write_sums(grads, place, new_grads, grad, ends, adds)
            hess = _write_sums(hessians, place, new_hessians, hess, ends, adds)
            simd.store(codes, place, simd.compress(simd.convert(own - first_code, np.int32), ends))
            place += machine.count_bits(simd.bits(ends))
    return place - 1


@compiled
def _add(values: Array, amount: float) -> None:
    for index in range(len(values)):
        values[index] += amount


@compiled
def _sum_by_value(job: Exact, node: int, column: int, span: Any, sums: Array, codes: Array) -> int:
    """Fill `sums` and `codes`, and return how many distinct values the node has."""
    feature, first_code, (first, end) = job.features[column], job.first_codes[column], span
    middle = first + count_up_to(job.entries[first:end], ((first_code + feature.common_code) << 32) - 1)
    has_common = end - first < row_count(job.nodes, node)
    codes[0], common = feature.has_missing - 1, 0
    for channel in range(len(sums)):
        sums[channel, 0] = 0.0
    common = _accumulate(job, (first, middle), first_code, 0, sums, codes)
    if has_common and feature.common_code != codes[common]:
        common += 1
        codes[common] = feature.common_code
        for channel in range(len(sums)):
            sums[channel, common] = sums[channel, common - 1]
    last = _accumulate(job, (middle, end), first_code, common, sums, codes)
    for channel in range(len(sums) if has_common else 0):
        _add(sums[channel][common : last + 1], job.nodes.totals[node, channel] - sums[channel, last])
    return last


@compiled
def _record(job: Exact, best: Any, codes: Array, position: int, last: int) -> None:
    feature = job.features[best.feature]
    values = job.least_values[feature.first_edge : feature.first_edge + feature.bins]
    best.listed = 0
    if position == 0:  # only missing values go left
        best.threshold = -math.inf
        best.code = feature.has_missing - 1
    elif position == last:  # only missing values go right
        best.threshold = ABOVE_ALL
        best.code = feature.has_missing + feature.bins - 1
    else:
        lowest, highest = codes[position] - feature.has_missing, codes[position + 1] - feature.has_missing
        below, above = values[lowest], values[highest]
        best.threshold = between(below, np.float64(np.float32(below) + np.float32(above)) / 2, above)
        last_left = lowest + count_up_to(values[lowest : highest + 1], best.threshold) - 1
        best.code = feature.has_missing + last_left - (values[last_left] == best.threshold)
    if job.direction == LEARN and not feature.learns_missing:
        best.missing_left = best.threshold > 0


@compiled
def _scan(job: Exact, node: int, group: int, column: int, span: Any, thread: int) -> None:
    sums, codes, feature, place = (
        job.sums[thread],
        job.codes[thread],
        job.features[column],
        place_of(job.nodes, node),
    )
    best, last = job.candidates.best[place, group], _sum_by_value(job, node, column, span, sums, codes)
    # Upwards with missing values on the right, then downwards with them on the left.
    upwards = job.direction == RIGHT or (
        job.direction == LEARN and feature.learns_missing == 1 and feature.bins > 1
    )
    for missing_left in range(1 - upwards, (2 - (job.direction == RIGHT)) * (last > 0)):
        for channel in range(len(sums) if upwards else 0):
            _add(sums[channel][1 : last + 1], select(missing_left, sums[channel, 0], -sums[channel, 0]))
        first, end = 1 - missing_left, last + (missing_left == 0)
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
            _scan(job, node, group, column, (first, first + count), thread)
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
    words: PackedGradients,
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
        np.zeros(len(ranks.entries) + ENTRIES_AHEAD + LANES, np.int64),
        np.empty((groups, capacity, 2), np.int64),
        np.empty(rows, np.uint8),
        np.empty((team.size, group_sizes.max() + LANES), np.int64),
        aligned((team.size, channels, room), np.float64),
        np.empty((team.size, room), np.int32),
    )
    return Kernel(_search, ExactSteps(job, team.lead, Kernel(_note_sides, job), Kernel(_search_group, job)))
