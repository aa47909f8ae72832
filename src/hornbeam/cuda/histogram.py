"""Summing histograms on a device, with one launch for a batch of nodes.

A block adds a chunk of a node's rows, for a group of features and one pass, into 32-bit integers in shared
memory, which a GPU adds atomically at full speed. Whatever wraps around there goes straight to the 64-bit
counts in global memory, where the block adds the rest in the end. A second launch turns those counts into the
cumulative floats that scans read, and subtracts them from the parent's.
"""

from typing import Any

import numpy as np

from hornbeam.cuda.bins import Packs, code_in, pack_of
from hornbeam.cuda.launch import MOST_SHARED_WORDS, Place, across_block, clear_shared, intrinsics
from hornbeam.cuda.memory import Program
from hornbeam.data.layout import LANES
from hornbeam.runtime import Array, Record, compiled, select, simd
from hornbeam.runtime.bisection import count_up_to
from hornbeam.tree.histogram import Pool
from hornbeam.tree.quantize import PackedGradients
from hornbeam.tree.search import NONE

SHARED_CELLS, WARP = MOST_SHARED_WORDS, 32
JOB = np.dtype([(name, np.int64) for name in ("half", "first", "end", "slot", "sibling_slot", "parent_slot")])


class Summing(Record):
    jobs: Array  # JOB
    first_chunks: Array  # of each job
    packs: Packs
    order: Any
    words: PackedGradients
    groups: Array  # (groups + 1,) each one's first feature
    starts: Array  # (features + 1,) each one's first cell of `counts`
    counts: Any  # (jobs, passes, 2, cells) int64: gradients, then hessians


def feature_groups(starts: Array) -> Array:
    """Runs of features that fit shared memory, about equal in size. One that is too large stands alone."""
    cells = int(starts[-1])
    wanted = min(SHARED_CELLS, cells // -(-cells // SHARED_CELLS) + int(np.diff(starts).max()) - 1)
    bounds = [0]
    while (first := bounds[-1]) < len(starts) - 1:
        bounds.append(max(first + 1, int(starts.searchsorted(starts[first] + wanted, "right")) - 1))
    return np.array(bounds)


@compiled
def _task(job: Summing, at: Place, jobs: int) -> tuple[int, ...]:
    """A block's job, its chunk of that, its pass, and the bounds of its features."""
    rest, group = divmod(at.block, len(job.groups) - 1)
    chunk, number = divmod(rest, job.words.state[0].planes)
    index = count_up_to(job.first_chunks[0:jobs], chunk) - 1
    return index, chunk - job.first_chunks[index], number, job.groups[group], job.groups[group + 1]


@compiled
def _add_shared(shared: Array, place: int, value: int, counts: Array, cell: int) -> None:
    total = intrinsics.atomic_add(shared, place, value) + value
    if total != np.int32(total):
        intrinsics.atomic_add(counts, cell, total - np.int32(total))


@compiled
def _clear_cells(job: Summing, at: Place, jobs: int, chunk_rows: int) -> None:
    clear_shared(at, SHARED_CELLS)


@compiled
def _add_rows(job: Summing, at: Place, jobs: int, chunk_rows: int) -> None:
    index, chunk, number, first_feature, end_feature = _task(job, at, jobs)
    this, packs, origin = job.jobs[index], job.packs, job.starts[first_feature]
    order, words, counts = job.order[this.half], job.words.values[number], job.counts[index, number]
    shared, first = simd.reinterpret(at.shared, np.int32), this.first + chunk * chunk_rows
    fits = job.starts[end_feature] - origin <= SHARED_CELLS
    for position in across_block(at, first, min(first + chunk_rows, this.end)):
        row, pack = order[position], 0
        hess = words[row] << 32 >> 32
        grad = (words[row] - hess) >> 32
        for feature in range(first_feature, end_feature):
            if feature == first_feature or feature & (packs.per_pack - 1) == 0:
                pack = pack_of(packs, row, feature)
            cell = job.starts[feature] + code_in(packs, pack, feature)
            if fits:
                _add_shared(shared, cell - origin, grad, counts[0], cell)
                _add_shared(shared, cell - origin + SHARED_CELLS, hess, counts[1], cell)
            else:
                intrinsics.atomic_add(counts[0], cell, grad)
                intrinsics.atomic_add(counts[1], cell, hess)


@compiled
def _drain_cells(job: Summing, at: Place, jobs: int, chunk_rows: int) -> None:
    index, _, number, first_feature, end_feature = _task(job, at, jobs)
    shared, origin = simd.reinterpret(at.shared, np.int32), job.starts[first_feature]
    cells = job.starts[end_feature] - origin
    for half in range(2 if cells <= SHARED_CELLS else 0):
        for cell in across_block(at, 0, cells):
            value = shared[half * SHARED_CELLS + cell]
            if value:
                intrinsics.atomic_add(job.counts[index, number, half], origin + cell, value)


SUM_ROWS = Program((_clear_cells, _add_rows, _drain_cells), 512, SHARED_CELLS)


class Cumulating(Record):
    """In the pool, a feature has whole rows of `LANES` cells. The row before them repeats its first cell."""

    summing: Summing
    features: Array
    groups: Array  # each feature's cells in the pool
    pool: Pool


@compiled
def _strip(job: Cumulating, at: Place) -> tuple[int, int, int]:
    """A block's job, feature and channel."""
    rest, channel = divmod(at.block, len(job.pool.sums[0]))
    index, feature = divmod(rest, len(job.features))
    return index, feature, channel


@compiled
def _sum_of(job: Cumulating, strip: Any, code: int) -> float:
    (index, feature, channel), summing, total = strip, job.summing, 0.0
    cell = summing.starts[feature] + code
    for number in range(summing.words.state[0].planes if cell < summing.starts[feature + 1] else 0):
        this = summing.words.planes[number]
        if this.channel == channel & -2:
            unit = select(channel & 1, this.hess_unit, this.grad_unit)
            total += summing.counts[index, number, channel & 1, cell] * unit
    return total


@compiled
def _store(job: Cumulating, strip: Any, code: int, value: float) -> None:
    index, feature, channel = strip
    this, sums, cell = job.summing.jobs[index], job.pool.sums, job.groups[feature].first_cell + code
    sums[this.slot, channel, cell] = value
    if this.sibling_slot != NONE:
        sums[this.sibling_slot, channel, cell] = sums[this.parent_slot, channel, cell] - value


@compiled
def _stretch(job: Cumulating, at: Place, feature: int) -> range:
    cells = job.groups[feature].cells
    return range(cells * at.thread // at.threads, cells * (at.thread + 1) // at.threads)


@compiled
def _total_stretches(job: Cumulating, at: Place) -> None:
    strip, total = _strip(job, at), 0.0
    if not job.features[strip[1]].categorical:
        for code in _stretch(job, at, strip[1]):
            total += _sum_of(job, strip, code)
    simd.reinterpret(at.shared, np.float64)[at.thread] = total


@compiled
def _cumulate(job: Cumulating, at: Place) -> None:
    strip, running = _strip(job, at), 0.0
    feature = strip[1]
    if job.features[feature].categorical:  # `scan_levels` expects each lane to be cumulative by itself
        for lane in across_block(at, 0, LANES):
            running = 0.0
            for code in range(lane, job.groups[feature].cells, LANES):
                running += _sum_of(job, strip, code)
                _store(job, strip, code, running)
        return
    for lane in across_block(at, 0, LANES):
        _store(job, strip, lane - LANES, _sum_of(job, strip, 0))
    for total in simd.reinterpret(at.shared, np.float64)[0 : at.thread]:
        running += total
    for code in _stretch(job, at, feature):
        running += _sum_of(job, strip, code)
        _store(job, strip, code, running)


CUMULATE = Program((_total_stretches, _cumulate), WARP, WARP)
