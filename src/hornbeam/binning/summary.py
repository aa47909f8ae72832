"""A summary of each column's values that is the same however the rows are ordered or divided.

It is a list of *runs*: neighbouring values, with their total weight. A column with few values has a run for
each. Otherwise floats are read as ordered integers, and two values are in different runs if a multiple of
2 ** shift is one of them or lies between them. The shift is the least that leaves few enough runs, so that
merging summaries of parts gives the summary of the whole. A run that is heavier than a bin is then looked at
again, and replaced by a summary of its own. Zeros and missing values are only weighed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.binning.sorted_columns import Sorted
from hornbeam.runtime import Array, Kernel, Record, compiled, machine, select, simd
from hornbeam.runtime.bisection import count_up_to

RUNS_PER_BIN, MIN_RUNS = 32, 8192
WIDEST_GAP, AT_ONCE = 64, 32
MAGNITUDE, UNLIMITED = 2**63 - 1, 2**62
STORED, MISSING, MISSING_WEIGHT, ZERO_WEIGHT = range(4)

# Some of a column's values. `above` is NaN if there is no lower limit.
RANGE = np.dtype([("column", np.int64), ("above", np.float64), ("up_to", np.float64), ("most", np.int64)])


class Runs(Record):
    lows: Array
    highs: Array
    weights: Array  # int64


class Summary(Record):
    """The runs of some ranges, each in ascending order."""

    runs: Runs
    starts: Array  # (ranges + 1,)
    shifts: Array
    tallies: Array  # (ranges, 4), where those are whole columns


@compiled
def key_of(value: Any) -> int:
    bits = simd.reinterpret(np.float64(value), np.int64)
    key: int = select(bits < 0, -(bits & MAGNITUDE), bits)
    return key


@compiled
def gap_between(reach: int, low: int) -> int:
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
    ends: int = simd.bits(simd.load(gaps, first, AT_ONCE) > np.uint8(shift))
    return ends


@compiled
def _least_shift(gaps: Array, count: int, shift: int, most: int) -> int:
    enough = WIDEST_GAP - 1 if count > most else shift
    while shift < enough:
        trial, runs = (shift + enough) // 2, 0
        for first in range(0, count, AT_ONCE):
            runs += machine.count_bits(_run_ends(gaps, first, trial))
        shift, enough = (trial + 1, enough) if runs > most else (shift, trial)
    return shift


@compiled
def _weigh(weights: Array, first: int, end: int) -> int:
    total = 0 if len(weights) else end - first
    for index in range(first, end if len(weights) else first):
        total += weights[index]
    return total


@compiled
def _coarsen(items: Any, gaps: Array, shift: int, most: int, out: Summary, number: int) -> int:
    """Write one range's runs, and return their weight. `items` are ascending lows and highs, and weights."""
    (lows, highs, weights), runs, used, start, total = items, out.runs, out.starts[number], 0, 0
    if len(lows):
        _measure_gaps(lows, highs, gaps)
        has_zero = lows[max(count_up_to(lows, 0.0) - 1, 0)] == 0
        shift = _least_shift(gaps, len(lows), shift, most + has_zero)
    for first in range(0, len(lows), AT_ONCE):
        ends = _run_ends(gaps, first, shift)
        while ends:
            end, ends = first + machine.lowest_bit(ends) + 1, ends & (ends - 1)
            if lows[start] != 0:
                weight = _weigh(weights, start, end)
                runs.lows[used], runs.highs[used], runs.weights[used] = lows[start], highs[end - 1], weight
                used, total = used + 1, total + weight
            start = end
    out.shifts[number], out.starts[number + 1] = shift, used
    return total


class Summarising(Record):
    columns: Sorted
    ranges: Array
    gaps: Array  # scratch
    out: Summary


@compiled
def _summarise(job: Summarising) -> None:
    columns, weighted = job.columns, len(job.columns.weights) > 0
    for number in range(len(job.ranges)):
        span = job.ranges[number]
        start, stop = (
            columns.starts[span.column - columns.first],
            columns.starts[span.column - columns.first + 1],
        )
        first = start + count_up_to(columns.values[start:stop], span.above)
        end = start + count_up_to(columns.values[start:stop], span.up_to)
        values, weights = columns.values[first:end], columns.weights[first * weighted : end * weighted]
        weight = _coarsen((values, values, weights), job.gaps, 0, span.most, job.out, number)
        if len(job.out.tallies):
            tally = job.out.tallies[number]
            if columns.absent == 0:
                tally[MISSING], tally[MISSING_WEIGHT] = stop - end, _weigh(columns.weights, end, stop)
            else:
                tally[MISSING] = columns.rows - len(values)
                tally[MISSING_WEIGHT] = columns.total_weight - _weigh(columns.weights, first, end)
            tally[STORED], tally[ZERO_WEIGHT] = (
                stop - start,
                columns.total_weight - tally[MISSING_WEIGHT] - weight,
            )


def _room_for_gaps(lengths: Array) -> Array:
    return np.empty(lengths.max(initial=0) + AT_ONCE, np.uint8)


def _empty_runs(count: int) -> Runs:
    return Runs(np.empty(count), np.empty(count), np.empty(count, np.int64))


def blank(ranges: Array, room: int = 0) -> Summary:
    """The summary of no rows."""
    whole = np.isnan(ranges["above"][:1]).all() and (ranges["up_to"][:1] == np.inf).all()
    counts = (np.zeros(shape, np.int64) for shape in (len(ranges) + 1, len(ranges), (len(ranges) * whole, 4)))
    return Summary(_empty_runs(room), *counts)


def _arrays(summary: Summary) -> list[Array]:
    return [
        array[: summary.starts[-1]] for array in (summary.runs.lows, summary.runs.highs, summary.runs.weights)
    ]


def of_sorted(columns: Sorted, ranges: Array) -> Summary:
    """The summary of those ranges that lie in these columns."""
    ranges = ranges[
        slice(*ranges["column"].searchsorted([columns.first, columns.first + len(columns.starts) - 1]))
    ]
    lengths = np.diff(columns.starts)[ranges["column"] - columns.first]
    out = blank(ranges, int(np.minimum(lengths, ranges["most"]).sum()))
    Kernel(_summarise, Summarising(columns, ranges, _room_for_gaps(lengths), out))()
    return out


def concatenate(summaries: Sequence[Summary]) -> Summary:
    """The summary of all their ranges, in turn."""
    sizes = np.concatenate([np.diff(summary.starts) for summary in summaries])
    return Summary(
        Runs(*map(np.concatenate, zip(*map(_arrays, summaries), strict=True))),
        np.append(0, sizes.cumsum()),
        np.concatenate([summary.shifts for summary in summaries]),
        np.concatenate([summary.tallies for summary in summaries]),
    )


class Merging(Record):
    one: Summary
    other: Summary
    ranges: Array
    both: Runs  # scratch
    gaps: Array
    out: Summary


@compiled
def _merge(job: Merging) -> None:
    one, other, both = job.one, job.other, job.both
    for number in range(len(job.ranges)):
        own, own_end = one.starts[number], one.starts[number + 1]
        their, their_end = other.starts[number], other.starts[number + 1]
        count, reach = own_end - own + their_end - their, -np.inf
        for index in range(count):
            takes_own = their == their_end or (own < own_end and one.runs.lows[own] <= other.runs.lows[their])
            runs, taken = (one.runs, own) if takes_own else (other.runs, their)
            reach = max(reach, runs.highs[taken])  # runs of the two may overlap
            both.lows[index], both.highs[index], both.weights[index] = (
                runs.lows[taken],
                reach,
                runs.weights[taken],
            )
            own, their = own + takes_own, their + 1 - takes_own
        shift, most = max(one.shifts[number], other.shifts[number]), job.ranges[number].most
        _coarsen((both.lows[0:count], both.highs, both.weights), job.gaps, shift, most, job.out, number)


def merge(ranges: Array, one: Summary, other: Summary) -> Summary:
    """The summary of the same ranges over the rows of both."""
    sizes = np.diff(one.starts) + np.diff(other.starts)
    out = blank(ranges, int(np.minimum(sizes, ranges["most"]).sum()))
    Kernel(_merge, Merging(one, other, ranges, _empty_runs(sizes.max()), _room_for_gaps(sizes), out))()
    return Summary(Runs(*_arrays(out)), out.starts, out.shifts, one.tallies + other.tallies)


def summarise(look: Callable[[Array], Summary], first: int, categorical: Array, max_bin: int) -> Summary:
    """A summary of the columns from `first`, fine enough to cut. `look` reads the data for some ranges."""
    ranges = np.empty(len(categorical), RANGE)
    ranges["column"], ranges["above"], ranges["up_to"] = first + np.arange(len(ranges)), np.nan, np.inf
    ranges["most"] = np.where(categorical, UNLIMITED, max(RUNS_PER_BIN * max_bin, MIN_RUNS))
    summary = look(ranges)
    while summary.shifts.any():
        lows, highs, weights = arrays = _arrays(summary)
        below, sizes = np.append(0, weights.cumsum()), np.diff(summary.starts)
        bin_weights = (np.diff(below[summary.starts]) // max_bin + 1).repeat(sizes)
        heavy = (weights > bin_weights) & (lows < highs)
        if not heavy.any():
            break
        ranges = np.empty(np.count_nonzero(heavy), RANGE)
        ranges["column"] = first + summary.starts.searchsorted(np.flatnonzero(heavy), "right") - 1
        ranges["above"] = np.where(lows[heavy] > -np.inf, np.nextafter(lows[heavy], -np.inf), np.nan)
        ranges["up_to"], ranges["most"] = (
            highs[heavy],
            RUNS_PER_BIN * (weights[heavy] // bin_weights[heavy] + 1),
        )
        finer, copies = look(ranges), np.ones(len(heavy), np.int64)
        copies[heavy] = np.diff(finer.starts)
        arrays = [array.repeat(copies) for array in arrays]
        for array, details in zip(arrays, _arrays(finer), strict=True):
            array[heavy.repeat(copies)] = details
        summary = replace(summary, runs=Runs(*arrays), starts=np.append(0, copies.cumsum())[summary.starts])
    return summary
