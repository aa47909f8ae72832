"""A summary of each column's values that is the same however the rows are ordered or divided.

It is a list of *runs*: neighbouring values, with their total weight. A column with few values has a run for
each. Otherwise floats are read as ordered integers, and two values are in different runs if a multiple of
2 ** shift is one of them or lies between them. The shift is the least that leaves few enough runs, so that
merging summaries of parts gives the summary of the whole. A run that is heavier than a bin is then read
again, and replaced by a summary of its own. Zeros and missing values are only weighed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from hornbeam.binning.sorted_columns import SortedChunk
from hornbeam.runtime import Array, Kernel, Record, compiled, machine, select, simd
from hornbeam.runtime.bisection import count_up_to

RUNS_PER_BIN, MIN_RUNS = 32, 8192
WIDEST_GAP, AT_ONCE = 64, 32
MAGNITUDE, UNLIMITED = 2**63 - 1, 2**62

RUN = np.dtype([("low", np.float64), ("high", np.float64), ("weight", np.int64)])
# Some of a column's values, and the most runs to give them. `above` is NaN if there is no lower limit.
RANGE = np.dtype([("column", np.int64), ("above", np.float64), ("up_to", np.float64), ("most", np.int64)])
# A whole column's counts of stored and of missing cells, and the weights that are in no run.
TALLY = np.dtype([(name, np.int64) for name in ("stored", "missing", "missing_weight", "zero_weight")])


class QuantileSummary(Record):
    """The runs of some ranges, each in ascending order."""

    runs: Array  # RUN
    starts: Array  # (ranges + 1,)
    shifts: Array
    tallies: Array  # TALLY for each range, but filled only for a whole column


@compiled
def key_of(value: float) -> int:
    """An integer that is ordered as the floats are."""
    bits = simd.reinterpret(np.float64(value), np.int64)
    key: int = select(bits < 0, -(bits & MAGNITUDE), bits)
    return key


@compiled
def gap_between(reach: int, low: int) -> int:
    """The least shift that puts the key `low` in the run that ends at the key `reach`."""
    gap: int = select(reach >= low, 0, machine.bit_length((reach - 1) ^ low))
    return gap


@compiled
def _measure_gaps(lows: Array, highs: Array, gaps: Array) -> None:
    """`gaps[i]` is the least shift that puts item `i + 1` in the same run as item `i`."""
    for index in range(len(lows) - 1):
        gaps[index] = gap_between(key_of(highs[index]), key_of(lows[index + 1]))
    gaps[len(lows) - 1] = WIDEST_GAP
    simd.store(gaps, len(lows), simd.convert(simd.splat(0, AT_ONCE), np.uint8))


@compiled
def _run_ends(gaps: Array, first: int, shift: int) -> int:
    """A bit for each of `AT_ONCE` items from `first`: whether a run ends there."""
    ends: int = simd.bits(simd.load(gaps, first, AT_ONCE) > np.uint8(shift))
    return ends


@compiled
def _least_shift(gaps: Array, count: int, shift: int, most: int) -> int:
    """The least shift, from `shift` up, that leaves at most `most` runs."""
    enough = WIDEST_GAP - 1 if count > most else shift
    while shift < enough:
        trial, runs = (shift + enough) // 2, 0
        for first in range(0, count, AT_ONCE):
            runs += machine.count_bits(_run_ends(gaps, first, trial))
        shift, enough = (trial + 1, enough) if runs > most else (shift, trial)
    return shift


@compiled
def _weigh(weights: Array, is_weighted: bool, first: int, end: int) -> int:
    if not is_weighted:
        return end - first
    total = 0
    for index in range(first, end):
        total += weights[index]
    return total


@compiled
def _coarsen(
    items: tuple[Array, Array, Array, bool],
    gaps: Array,
    shift: int,
    most: int,
    out: QuantileSummary,
    number: int,
) -> int:
    """Write one range's runs, and return their weight.

    `items` are ascending lows and highs, their weights, and whether they have any weights but 1.
    """
    lows, highs, weights, is_weighted = items
    used = out.starts[number]
    start = total = 0
    if len(lows):
        _measure_gaps(lows, highs, gaps)
        has_zero = lows[max(count_up_to(lows, 0.0) - 1, 0)] == 0
        shift = _least_shift(gaps, len(lows), shift, most + has_zero)
    for first in range(0, len(lows), AT_ONCE):
        ends = _run_ends(gaps, first, shift)
        while ends:
            end = first + machine.lowest_bit(ends) + 1
            ends &= ends - 1
            if lows[start] != 0:
                run = out.runs[used]
                run.low, run.high = lows[start], highs[end - 1]
                run.weight = _weigh(weights, is_weighted, start, end)
                total += run.weight
                used += 1
            start = end
    out.shifts[number], out.starts[number + 1] = shift, used
    return total


class _SummariseArgs(Record):
    """Sorted columns, the ranges of them to summarise, and the summary to fill."""

    chunk: SortedChunk
    ranges: Array
    gaps: Array  # scratch
    out: QuantileSummary


@compiled
def _summarise(args: _SummariseArgs) -> None:
    chunk, is_weighted = args.chunk, args.chunk.is_weighted
    for number in range(len(args.ranges)):
        span, tally = args.ranges[number], args.out.tallies[number]
        start, stop = chunk.starts[span.column - chunk.first], chunk.starts[span.column - chunk.first + 1]
        first = start + count_up_to(chunk.values[start:stop], span.above)
        end = start + count_up_to(chunk.values[start:stop], span.up_to)
        values = chunk.values[first:end]
        weights = chunk.weights[first:end] if is_weighted else chunk.weights
        weight = _coarsen((values, values, weights, is_weighted), args.gaps, 0, span.most, args.out, number)
        if span.above == span.above or span.up_to < np.inf:
            continue
        if chunk.absent == 0:
            tally.missing = stop - end
            tally.missing_weight = _weigh(chunk.weights, is_weighted, end, stop)
        else:
            tally.missing = chunk.rows - len(values)
            tally.missing_weight = chunk.total_weight - _weigh(chunk.weights, is_weighted, first, end)
        tally.stored = stop - start
        tally.zero_weight = chunk.total_weight - tally.missing_weight - weight


def blank(ranges: int, room: int = 0) -> QuantileSummary:
    """The summary of no rows, with room for so many runs."""
    starts, shifts = np.zeros(ranges + 1, np.int64), np.zeros(ranges, np.int64)
    return QuantileSummary(np.empty(room, RUN), starts, shifts, np.zeros(ranges, TALLY))


def of_sorted(chunk: SortedChunk, ranges: Array) -> QuantileSummary:
    """The summary of those ranges that lie in the chunk's columns."""
    first, end = ranges["column"].searchsorted([chunk.first, chunk.first + len(chunk.starts) - 1])
    ranges = ranges[first:end]
    lengths = np.diff(chunk.starts)[ranges["column"] - chunk.first]
    out = blank(len(ranges), int(np.minimum(lengths, ranges["most"]).sum()))
    gaps = np.empty(lengths.max(initial=0) + AT_ONCE, np.uint8)
    Kernel(_summarise, _SummariseArgs(chunk, ranges, gaps, out))()
    return replace(out, runs=out.runs[: out.starts[-1]])


def concatenate(summaries: Sequence[QuantileSummary]) -> QuantileSummary:
    """The summary of all their ranges, in turn."""
    return QuantileSummary(
        np.concatenate([summary.runs.view(np.int64) for summary in summaries]).view(RUN),  # quicker so
        np.append(0, np.concatenate([np.diff(summary.starts) for summary in summaries]).cumsum()),
        np.concatenate([summary.shifts for summary in summaries]),
        np.concatenate([summary.tallies for summary in summaries]),
    )


class _MergeArgs(Record):
    """Two summaries of the same ranges, and the one that they are merged into."""

    one: QuantileSummary
    other: QuantileSummary
    ranges: Array
    bounds: Array  # scratch, like the next two: the lows and the highs of one range's runs from both
    weights: Array
    gaps: Array
    out: QuantileSummary


@compiled
def _merge(args: _MergeArgs) -> None:
    one, other = args.one, args.other
    lows, highs, weights = args.bounds[0], args.bounds[1], args.weights
    for number in range(len(args.ranges)):
        own, own_end = one.starts[number], one.starts[number + 1]
        their, their_end = other.starts[number], other.starts[number + 1]
        count = own_end - own + their_end - their
        reach = -np.inf
        for index in range(count):
            takes_own = their == their_end or (own < own_end and one.runs[own].low <= other.runs[their].low)
            run = one.runs[own] if takes_own else other.runs[their]
            reach = max(reach, run.high)  # runs of the two may overlap
            lows[index], highs[index], weights[index] = run.low, reach, run.weight
            own, their = own + takes_own, their + 1 - takes_own
        shift = max(one.shifts[number], other.shifts[number])
        items = lows[0:count], highs, weights, True
        _coarsen(items, args.gaps, shift, args.ranges[number].most, args.out, number)


def merge(ranges: Array, one: QuantileSummary, other: QuantileSummary) -> QuantileSummary:
    """The summary of the same ranges over the rows of both."""
    sizes = np.diff(one.starts) + np.diff(other.starts)
    out = blank(len(ranges), int(np.minimum(sizes, ranges["most"]).sum()))
    args = _MergeArgs(
        one=one,
        other=other,
        ranges=ranges,
        bounds=np.empty((2, sizes.max())),
        weights=np.empty(sizes.max(), np.int64),
        gaps=np.empty(sizes.max() + AT_ONCE, np.uint8),
        out=out,
    )
    Kernel(_merge, args)()
    tallies = (one.tallies.view(np.int64) + other.tallies.view(np.int64)).view(TALLY)
    return replace(out, runs=out.runs[: out.starts[-1]], tallies=tallies)


def summarise(
    read: Callable[[Array], QuantileSummary], first: int, categorical: Array, max_bin: int
) -> QuantileSummary:
    """A summary of the columns from `first`, fine enough to cut. `read` summarises some RANGEs."""
    ranges = np.empty(len(categorical), RANGE)
    ranges["column"] = first + np.arange(len(ranges))
    ranges["above"], ranges["up_to"] = np.nan, np.inf
    ranges["most"] = np.where(categorical, UNLIMITED, max(RUNS_PER_BIN * max_bin, MIN_RUNS))
    summary = read(ranges)
    while summary.shifts.any():
        runs = summary.runs
        below = np.append(0, runs["weight"].cumsum())
        bin_weights = (np.diff(below[summary.starts]) // max_bin + 1).repeat(np.diff(summary.starts))
        is_heavy = (runs["weight"] > bin_weights) & (runs["low"] < runs["high"])
        if not is_heavy.any():
            break
        heavy = runs[is_heavy]
        ranges = np.empty(len(heavy), RANGE)
        ranges["column"] = first + summary.starts.searchsorted(np.flatnonzero(is_heavy), "right") - 1
        ranges["above"] = np.where(heavy["low"] > -np.inf, np.nextafter(heavy["low"], -np.inf), np.nan)
        ranges["up_to"] = heavy["high"]
        ranges["most"] = RUNS_PER_BIN * (heavy["weight"] // bin_weights[is_heavy] + 1)
        finer = read(ranges)
        copies = np.ones(len(runs), np.int64)
        copies[is_heavy] = np.diff(finer.starts)
        runs = runs.repeat(copies)
        runs[is_heavy.repeat(copies)] = finer.runs
        summary = replace(summary, runs=runs, starts=np.append(0, copies.cumsum())[summary.starts])
    return summary
