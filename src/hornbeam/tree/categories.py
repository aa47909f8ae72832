"""The best division of a categorical feature's levels.

With few levels, each is tried alone. Otherwise they are ordered by their leaf weights, and the first or last
few are sent away from the rest, and from the missing values.

Among many rare levels, some division always fits the noise. Under `cat_shrinkage`, each level's gradient is
first pulled towards the node's, and the harder the more levels there are.
"""

from typing import Any

import numpy as np

from hornbeam.data.layout import LANES
from hornbeam.params import Params
from hornbeam.runtime import Array, Const, Kernel, Record, aligned, compiled, select, simd
from hornbeam.tree.candidates import beats, best_in_sequence, is_allowed, later_tiers, place_of, total_of
from hornbeam.tree.gain import best_weight, clip
from hornbeam.tree.histogram import origin_of
from hornbeam.tree.selection import least_in_order
from hornbeam.tree.split import Scan

LEVEL_BITS = 2**32 - 1


class LevelScan(Record):
    scan: Scan
    features: Array  # the categorical ones, group by group
    group_starts: Array
    fewest_partitioned: int
    most_listed: int
    shrinkage: float
    shrinks: Const
    # Scratch, for each thread:
    levels: Array  # (channels, codes): the histogram, not cumulative
    shrunk: Array  # as `levels`
    sent_left: Array  # (channels, candidates)
    keys: Array  # (3, codes)


@compiled
def _separate_levels(sums: Array, first: int, step: int, codes: int, levels: Array) -> None:
    for channel in range(len(levels)):
        cumulative, out = sums[channel][first:], levels[channel]
        if step == 1:
            simd.store(out, 0, simd.load(cumulative, 0, LANES))
            for code in range(LANES, codes, LANES):
                simd.store(
                    out, code, simd.load(cumulative, code, LANES) - simd.load(cumulative, code - LANES, LANES)
                )
        else:
            out[0] = cumulative[0]
            for code in range(1, codes):
                out[code] = cumulative[code * LANES] - cumulative[(code - 1) * LANES]


@compiled
def _level_sums(rules: Any, levels: Array, channel: int, code: int) -> Any:
    """The sums of a vector of levels in one channel, with their finer parts."""
    sums = simd.load(levels[channel], code, LANES)
    for finer in later_tiers(rules, channel):
        sums += simd.load(levels[finer], code, LANES)
    return sums


@compiled
def _shrink(job: LevelScan, totals: Array, feature: Any, levels: Array, out: Array) -> None:
    """A level of hessian H keeps the share H / (H + pull) of its departure from the node."""
    codes, pull = feature.has_missing + feature.bins, job.shrinkage * feature.bins
    for channel in range(len(levels)):
        for code in range(0, codes, LANES):
            simd.store(out[channel], code, simd.load(levels[channel], code, LANES))
    rules = job.scan.rules
    for channel in range(0, 2 * rules.width, 2):
        total_grad, total_hess = total_of(rules, totals, channel), total_of(rules, totals, channel + 1)
        usual = total_grad / total_hess if total_hess > 0 else 0.0
        for code in range(0, codes, LANES):
            grad = _level_sums(rules, levels, channel, code)
            hess = _level_sums(rules, levels, channel + 1, code)
            simd.store(out[channel], code, hess * (grad + usual * pull) / (hess + pull))
            for finer in later_tiers(rules, channel):
                simd.store(out[finer], code, simd.splat(0.0, LANES))


@compiled
def _ordering_weight(rules: Any, grad: Any, hess: Any) -> Any:
    return clip(
        best_weight(grad, hess, rules.reg_lambda, rules.reg_alpha), -rules.most_weight, rules.most_weight
    )


@compiled
def _make_keys(rules: Any, totals: Array, levels: Array, first_code: int, count: int, keys: Array) -> None:
    """Keys that order levels by float32 weight, then by code. A vector is projected on the node's."""
    for code in range(first_code, first_code + count, LANES):
        weight = simd.splat(0.0, LANES)
        for channel in range(0, 2 * rules.width, 2):
            grad = _level_sums(rules, levels, channel, code)
            part = _ordering_weight(rules, grad, _level_sums(rules, levels, channel + 1, code))
            if rules.width > 1:
                node_grad, node_hess = total_of(rules, totals, channel), total_of(rules, totals, channel + 1)
                part *= _ordering_weight(rules, node_grad, node_hess)
            weight += part
        bits = simd.convert(simd.reinterpret(simd.convert(weight, np.float32), np.int32), np.int64)
        ordered = bits ^ ((bits >> 31) & (2**31 - 1))
        simd.store(keys, code - first_code, (ordered << 32) + simd.lane_numbers(LANES) + code)


@compiled
def _offer(job: LevelScan, node: int, group: int, feature: int, sent_left: Array, count: int) -> int:
    """The position of the best of these candidates if it is the best so far, or else -1."""
    scan, place = job.scan, place_of(job.scan.nodes, node)
    best = scan.candidates.best[place, group]
    children_score, position = best_in_sequence(
        scan.rules, scan.nodes, node, sent_left, (0, count, 0), feature, best.score
    )
    if not beats(best, children_score, feature):
        return -1
    best.score, best.feature, best.threshold = children_score, feature, 0.0
    for channel in range(len(sent_left)):
        scan.candidates.left_totals[place, group, channel] = sent_left[channel, position]
    return position


@compiled
def _try_single_levels(job: LevelScan, node: int, group: int, column: int, thread: int) -> None:
    scan, levels, sent_left = job.scan, job.levels[thread], job.sent_left[thread]
    feature, totals = scan.features[column], scan.nodes.totals[node]
    for channel in range(len(levels)):
        missing = select(feature.has_missing, levels[channel, 0], 0.0)
        for level in range(feature.bins):
            sent_left[channel, 2 * level] = totals[channel] - levels[channel, level + feature.has_missing]
            sent_left[channel, 2 * level + 1] = sent_left[channel, 2 * level] - missing
    position = _offer(job, node, group, column, sent_left, 2 * feature.bins)
    if position >= 0:
        place = place_of(scan.nodes, node)
        best, listed = scan.candidates.best[place, group], scan.candidates.listed_codes[place, group]
        best.missing_left, best.listed = 1 - position % 2, 0
        for level in range(feature.bins):
            if (level == position // 2) == best.missing_left:
                listed[best.listed] = level + feature.has_missing
                best.listed += 1


@compiled
def _send_left(levels: Array, listed: Array, totals: Array, missing_left: int, out: Array) -> None:
    """The left child's sums if the first one, two, ... of `listed` part from the missing values."""
    for channel in range(len(levels)):
        listed_sum = 0.0
        for index in range(len(listed)):
            listed_sum += levels[channel, listed[index]]
            out[channel, index] = select(missing_left, totals[channel] - listed_sum, listed_sum)


@compiled
def _try_partitions(job: LevelScan, node: int, group: int, column: int, thread: int) -> None:
    scan, levels, sent_left = job.scan, job.levels[thread], job.sent_left[thread]
    feature, totals, place = scan.features[column], scan.nodes.totals[node], place_of(scan.nodes, node)
    keys, ends, count = job.keys[thread, 0], job.keys[thread, 1], min(job.most_listed, feature.bins - 1)
    judged = levels
    if job.shrinks:
        judged = job.shrunk[thread]
        _shrink(job, totals, feature, levels, judged)
    _make_keys(scan.rules, totals, judged, feature.has_missing, feature.bins, keys)
    for missing_left in range(1, -1, -1):
        least_in_order(keys[0 : feature.bins], count, job.keys[thread, 2], ends)
        for index in range(count):
            ends[index] = select(missing_left, ends[index], ~ends[index]) & LEVEL_BITS
        _send_left(judged, ends[0:count], totals, missing_left, sent_left)
        position = _offer(job, node, group, column, sent_left, count)
        if position >= 0:
            best = scan.candidates.best[place, group]
            best.missing_left, best.listed = missing_left, position + 1
            for index in range(position + 1):
                scan.candidates.listed_codes[place, group, index] = ends[index]
            if job.shrinks:  # the children get the true sums
                _send_left(levels, ends[0 : position + 1], totals, missing_left, sent_left)
                for channel in range(len(levels)):
                    scan.candidates.left_totals[place, group, channel] = sent_left[channel, position]
        for index in range(feature.bins):
            keys[index] = ~keys[index]  # the greatest become the least


@compiled
def scan_levels(job: LevelScan, node: int, group: int, slot: int, thread: int) -> None:
    scan = job.scan
    origin = origin_of(scan.pool, slot, scan.layout.groups[group])
    for column in job.features[job.group_starts[group] : job.group_starts[group + 1]]:
        if is_allowed(scan.candidates, place_of(scan.nodes, node), column):
            feature, first = scan.features[column], origin + scan.layout.first_cells[column]
            codes = feature.bins + feature.has_missing
            _separate_levels(
                scan.pool.sums[slot], first, scan.layout.cell_steps[column], codes, job.levels[thread]
            )
            if feature.bins < job.fewest_partitioned:
                _try_single_levels(job, node, group, column, thread)
            else:
                _try_partitions(job, node, group, column, thread)


def most_listed_levels(features: Array, params: Params) -> int:
    most_levels = int(features["bins"][features["categorical"] == 1].max(initial=0))
    return min(most_levels, max(params.max_cat_threshold - 1, params.max_cat_to_onehot))


def make_level_scan(scan: Scan, params: Params, threads: int) -> LevelScan | None:
    group_of = scan.layout.group_of
    columns = np.flatnonzero((scan.features["categorical"] == 1) & (group_of >= 0))
    if len(columns) == 0:
        return None
    columns = columns[np.argsort(group_of[columns], kind="stable")]
    channels, room = (
        scan.nodes.totals.shape[1],
        (int(scan.features["bins"][columns].max()) // LANES + 3) * LANES,
    )
    return LevelScan(
        scan,
        columns,
        np.searchsorted(group_of[columns], np.arange(len(scan.layout.groups) + 1)),
        params.max_cat_to_onehot,
        params.max_cat_threshold - 1,
        params.cat_shrinkage,
        params.cat_shrinkage > 0,
        aligned((threads, channels, room), np.float64, zeroed=True),
        aligned((threads, channels, room), np.float64, zeroed=True),
        aligned((threads, channels, 2 * room), np.float64),
        aligned((threads, 3, room), np.int64),
    )


def category_step(scan: Scan, params: Params, threads: int) -> Kernel | None:
    job = make_level_scan(scan, params, threads)
    return None if job is None else Kernel(scan_levels, job)
