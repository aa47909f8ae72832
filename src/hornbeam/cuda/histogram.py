"""Summing histograms on a device, with one launch for a batch of nodes.

A block adds a chunk of a node's rows, for a group of features and one plane, into 32-bit integers in shared
memory, which a GPU adds atomically at full speed. Whatever wraps around there goes straight to the 64-bit
counts in global memory, where the block adds the rest in the end. A second launch turns those counts into the
cumulative floats that scans read, and subtracts them from the parent's.
"""

from typing import Any

import numpy as np

from hornbeam.binning.histogram_layout import BLOCK_LANES
from hornbeam.cuda.bins import Packs, code_in, pack_of
from hornbeam.cuda.launch import MAX_SHARED_WORDS, ThreadIndex, across_block, clear_shared, intrinsics
from hornbeam.cuda.memory import Program
from hornbeam.runtime import Array, Record, compiled, select, simd
from hornbeam.runtime.bisection import count_up_to
from hornbeam.tree.nodes import NONE
from hornbeam.tree.quantize import PackedGradients
from hornbeam.tree.splits.histogram_pool import HistogramPool

SHARED_CELLS, WARP = MAX_SHARED_WORDS, 32
JOB = np.dtype([(name, np.int64) for name in ("half", "first", "end", "slot", "sibling_slot", "parent_slot")])


class DeviceHistogramArgs(Record):
    """The jobs of one launch, the rows that they sum, and the integer counts that result."""

    jobs: Array  # JOB
    first_chunks: Array  # of each job
    packs: Packs
    order: Any
    packed: PackedGradients
    groups: Array  # (groups + 1,) each one's first feature
    starts: Array  # (features + 1,) each one's first cell of `counts`
    counts: Any  # (jobs, planes, 2, cells) int64: gradients, then hessians


def feature_groups(starts: Array) -> Array:
    """Runs of features that fit shared memory, about equal in size. One that is too large stands alone."""
    cells = int(starts[-1])
    wanted = min(SHARED_CELLS, cells // -(-cells // SHARED_CELLS) + int(np.diff(starts).max()) - 1)
    bounds = [0]
    while (first := bounds[-1]) < len(starts) - 1:
        bounds.append(max(first + 1, int(starts.searchsorted(starts[first] + wanted, "right")) - 1))
    return np.array(bounds)


@compiled
def _task(args: DeviceHistogramArgs, at: ThreadIndex, jobs: int) -> tuple[int, ...]:
    """A block's job, its chunk of that, its plane, and the bounds of its features."""
    rest, group = divmod(at.block, len(args.groups) - 1)
    chunk, number = divmod(rest, args.packed.state[0].planes)
    index = count_up_to(args.first_chunks[0:jobs], chunk) - 1
    return index, chunk - args.first_chunks[index], number, args.groups[group], args.groups[group + 1]


@compiled
def _add_shared(shared: Array, position: int, value: int, counts: Array, cell: int) -> None:
    total = intrinsics.atomic_add(shared, position, value) + value
    if total != np.int32(total):
        intrinsics.atomic_add(counts, cell, total - np.int32(total))


@compiled
def _clear_cells(args: DeviceHistogramArgs, at: ThreadIndex, jobs: int, chunk_rows: int) -> None:
    clear_shared(at, SHARED_CELLS)


@compiled
def _add_rows(args: DeviceHistogramArgs, at: ThreadIndex, jobs: int, chunk_rows: int) -> None:
    """Add a chunk of rows to shared memory, or to the counts if the features do not fit there."""
    index, chunk, number, first_feature, end_feature = _task(args, at, jobs)
    this, packs, origin = args.jobs[index], args.packs, args.starts[first_feature]
    order, packed, counts = args.order[this.half], args.packed.values[number], args.counts[index, number]
    shared, first = simd.reinterpret(at.shared, np.int32), this.first + chunk * chunk_rows
    fits = args.starts[end_feature] - origin <= SHARED_CELLS
    for position in across_block(at, first, min(first + chunk_rows, this.end)):
        row, pack = order[position], 0
        hess = packed[row] << 32 >> 32
        grad = (packed[row] - hess) >> 32
        for feature in range(first_feature, end_feature):
            if feature == first_feature or feature & (packs.per_pack - 1) == 0:
                pack = pack_of(packs, row, feature)
            cell = args.starts[feature] + code_in(packs, pack, feature)
            if fits:
                _add_shared(shared, cell - origin, grad, counts[0], cell)
                _add_shared(shared, cell - origin + SHARED_CELLS, hess, counts[1], cell)
            else:
                intrinsics.atomic_add(counts[0], cell, grad)
                intrinsics.atomic_add(counts[1], cell, hess)


@compiled
def _flush_cells(args: DeviceHistogramArgs, at: ThreadIndex, jobs: int, chunk_rows: int) -> None:
    index, _, number, first_feature, end_feature = _task(args, at, jobs)
    shared, origin = simd.reinterpret(at.shared, np.int32), args.starts[first_feature]
    cells = args.starts[end_feature] - origin
    if cells > SHARED_CELLS:
        return
    for half in range(2):
        for cell in across_block(at, 0, cells):
            value = shared[half * SHARED_CELLS + cell]
            if value:
                intrinsics.atomic_add(args.counts[index, number, half], origin + cell, value)


SUM_ROWS = Program((_clear_cells, _add_rows, _flush_cells), 512, SHARED_CELLS)


class CumulateArgs(Record):
    """Counts, and the histogram pool that they go to.

    In the pool, a feature has whole vectors of cells. The vector before them repeats its first cell.
    """

    histogram: DeviceHistogramArgs
    features: Array
    groups: Array  # each feature's cells in the pool
    pool: HistogramPool


@compiled
def _strip(args: CumulateArgs, at: ThreadIndex) -> tuple[int, int, int]:
    """A block's job, feature and channel."""
    rest, channel = divmod(at.block, len(args.pool.sums[0]))
    index, feature = divmod(rest, len(args.features))
    return index, feature, channel


@compiled
def _sum_of(args: CumulateArgs, strip: Any, code: int) -> float:
    (index, feature, channel), histogram, total = strip, args.histogram, 0.0
    cell = histogram.starts[feature] + code
    if cell >= histogram.starts[feature + 1]:
        return 0.0
    for number in range(histogram.packed.state[0].planes):
        this = histogram.packed.planes[number]
        if this.channel == channel & -2:
            unit = select(channel & 1, this.hess_unit, this.grad_unit)
            total += histogram.counts[index, number, channel & 1, cell] * unit
    return total


@compiled
def _store(args: CumulateArgs, strip: Any, code: int, value: float) -> None:
    index, feature, channel = strip
    this, sums, cell = args.histogram.jobs[index], args.pool.sums, args.groups[feature].first_cell + code
    sums[this.slot, channel, cell] = value
    if this.sibling_slot != NONE:
        sums[this.sibling_slot, channel, cell] = sums[this.parent_slot, channel, cell] - value


@compiled
def _stretch(args: CumulateArgs, at: ThreadIndex, feature: int) -> range:
    cells = args.groups[feature].cells
    return range(cells * at.thread // at.threads, cells * (at.thread + 1) // at.threads)


@compiled
def _total_stretches(args: CumulateArgs, at: ThreadIndex) -> None:
    strip, total = _strip(args, at), 0.0
    if not args.features[strip[1]].categorical:
        for code in _stretch(args, at, strip[1]):
            total += _sum_of(args, strip, code)
    simd.reinterpret(at.shared, np.float64)[at.thread] = total


@compiled
def _cumulate(args: CumulateArgs, at: ThreadIndex) -> None:
    """Write one feature's cumulative sums in one channel, each thread a stretch of them."""
    strip, running = _strip(args, at), 0.0
    feature = strip[1]
    if args.features[feature].categorical:  # `scan_levels` expects each lane to be cumulative by itself
        for lane in across_block(at, 0, BLOCK_LANES):
            running = 0.0
            for code in range(lane, args.groups[feature].cells, BLOCK_LANES):
                running += _sum_of(args, strip, code)
                _store(args, strip, code, running)
        return
    for lane in across_block(at, 0, BLOCK_LANES):
        _store(args, strip, lane - BLOCK_LANES, _sum_of(args, strip, 0))
    for total in simd.reinterpret(at.shared, np.float64)[0 : at.thread]:
        running += total
    for code in _stretch(args, at, feature):
        running += _sum_of(args, strip, code)
        _store(args, strip, code, running)


CUMULATE = Program((_total_stretches, _cumulate), WARP, WARP)
