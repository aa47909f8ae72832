"""Gradients as integers, whose sums are the same in any order.

A row's gradient and hessian share one *word*: `(gradient << 32) + hessian`, each in a unit that is a power of
two, so one addition sums both. A *pass* is one word for each row. Each output has a pass; where its rounding
would matter, a second pass holds what the first one rounded off; and a last one may count rows.
"""

from typing import Any

import numpy as np

from hornbeam.data.gradients import Gradients
from hornbeam.runtime import Array, Const, Kernel, Record, aligned, compiled, select, simd
from hornbeam.runtime.elementary import ROUNDER, ROUNDER_BITS
from hornbeam.runtime.peers import Company
from hornbeam.runtime.team import parallel, share
from hornbeam.tree.weights import RowWeights, copies_of, scale_of

FEWEST_BITS, MOST_BITS = 18, 24
COARSE = 2**7  # in units; below this, rounding can change a value by more than 0.4%
EXPONENT, MANTISSA = 0x7FF << 52, 2**52 - 1

PASS = np.dtype(
    [("channel", np.int64), ("refines", np.int64), ("grad_unit", np.float64), ("hess_unit", np.float64)]
)
OUTPUT, PASSES = 0, 1
GRAD, HESS, COARSE_HESS, VANISHED, INEXACT = range(5)


class Words(Record):
    words: Array  # (most passes, rows)
    passes: Array  # PASS; its hessians go to the channel after `channel`
    state: Array  # the tree's first OUTPUT, and how many PASSES are in use
    ceilings: Array  # for each channel, a power of two that no row's value exceeds
    most_copies_summed: int  # more could overflow a half of a word


class Rounding(Record):
    gradients: Gradients
    weights: RowWeights
    out: Words
    tallies: Array  # (shards, 8) int64
    unit_share: float  # of the ceiling
    refinement: float  # how much finer the second pass is
    width: Const
    keeps_words: Const  # else they are only tallied, and `refill_words` makes them when they are needed


@compiled
def nearest(value: float) -> int:
    """The nearest integer to a value below 2^51. Unlike a conversion, it vectorises on every processor."""
    bits: int = simd.reinterpret(value + ROUNDER, np.int64)
    return bits - ROUNDER_BITS


@compiled
def in_units(words: Any, grad_unit: float, hess_unit: float) -> tuple[Any, Any]:
    """The gradients and hessians in a vector of one pass's words."""
    low, high = simd.deinterleave(simd.reinterpret(words, np.int32))
    grad = simd.convert(high - (low >> 31), np.float64)  # a negative low half borrowed 1
    return grad * grad_unit, simd.convert(low, np.float64) * hess_unit


@compiled
def magnitude(value: float) -> int:
    """Bits that order as the absolute value does, with NaN above infinity."""
    bits: int = simd.reinterpret(value, np.int64)
    return bits & (EXPONENT | MANTISSA)


@compiled
def _measure(job: Rounding, shard: int, thread: int) -> None:
    output = job.out.state[OUTPUT] + job.out.passes[job.out.state[PASSES]].channel // 2
    grad, hess, grad_peak, hess_peak = job.gradients.grad[output], job.gradients.hess[output], 0, 0
    first, end = share(len(grad), shard, len(job.tallies))
    for row in range(first, end):
        scale, used = scale_of(job.weights, row), copies_of(job.weights, row) > 0
        grad_peak = max(grad_peak, select(used, magnitude(grad[row] * scale), 0))
        hess_peak = max(hess_peak, select(used, magnitude(hess[row] * scale), 0))
    job.tallies[shard, GRAD], job.tallies[shard, HESS] = grad_peak, hess_peak


@compiled
def _round_rows(job: Rounding, number: int, first: int, end: int, origin: int) -> tuple[int, ...]:
    """Make one pass's words, starting at `origin` with that of the row `first`. Returns their tally."""
    out = job.out
    this, words = out.passes[number], out.words[number][origin:]
    output = out.state[OUTPUT] + this.channel // 2
    grad, hess, refines = job.gradients.grad[output], job.gradients.hess[output], this.refines
    grad_scale = 1 / (out.ceilings[this.channel] * job.unit_share)
    hess_scale = 1 / (out.ceilings[this.channel + 1] * job.unit_share)
    grad_sum = hess_sum = coarse_hess = vanished = inexact = 0
    for row in range(first, end):
        scale, copies = scale_of(job.weights, row), copies_of(job.weights, row)
        g, h = grad[row] * scale * grad_scale, hess[row] * scale * hess_scale
        g_left, h_left = g - (g + ROUNDER - ROUNDER), h - (h + ROUNDER - ROUNDER)
        whole_g = copies * nearest(select(refines, g_left * job.refinement, g))
        whole_h = copies * nearest(select(refines, h_left * job.refinement, h))
        if job.keeps_words:
            words[row - first] = (whole_g << 32) + whole_h
        grad_sum += whole_g
        hess_sum += whole_h
        coarse_hess += select((g != 0) & (abs(g) < COARSE), whole_h, 0)
        vanished += select((h != 0) & (whole_h == 0), copies, 0)
        inexact += select((h_left != 0) & (abs(h) < COARSE), copies, 0)
    return grad_sum, hess_sum, coarse_hess, vanished, inexact


@compiled
def _count_rows(job: Rounding, number: int, first: int, end: int, origin: int) -> int:
    words, count = job.out.words[number][origin:], 0
    for row in range(first, end):
        if job.keeps_words:
            words[row - first] = min(copies_of(job.weights, row), 1) << 32
        count += min(copies_of(job.weights, row), 1)
    return count


@compiled
def _round(job: Rounding, shard: int, thread: int) -> None:
    first, end = share(len(job.gradients.grad[0]), shard, len(job.tallies))
    found, tally = (
        _round_rows(job, job.out.state[PASSES], first, end, first * job.keeps_words),
        job.tallies[shard],
    )
    tally[GRAD], tally[HESS], tally[COARSE_HESS], tally[VANISHED], tally[INEXACT] = found


@compiled
def _count(job: Rounding, shard: int, thread: int) -> None:
    first, end = share(len(job.gradients.grad[0]), shard, len(job.tallies))
    job.tallies[shard, GRAD] = _count_rows(job, job.out.state[PASSES], first, end, first * job.keeps_words)
    job.tallies[shard, HESS] = 0


@compiled
def refill_words(job: Rounding, first: int, end: int) -> None:
    """Make the words of some rows again, for every pass in use."""
    for number in range(job.out.state[PASSES]):
        if job.out.passes[number].channel < 2 * job.width:
            _round_rows(job, number, first, end, 0)
        else:
            _count_rows(job, number, first, end, 0)


class RoundingSteps(Record):
    job: Rounding
    for_peaks: Kernel  # each a `Company.tallying`
    for_sums: Kernel
    measure: Kernel
    round: Kernel
    count: Kernel | None
    totals: Array  # the root's
    tolerated_hess: float  # an error in a sum of hessians that no leaf or limit would feel


@compiled
def _tally(job: Rounding, kind: int) -> int:
    total = 0
    for shard in range(len(job.tallies)):
        total += job.tallies[shard, kind]
    return total


@compiled
def _add_pass(steps: RoundingSteps, step: Kernel | None, channel: int, refines: int) -> None:
    job, out = steps.job, steps.job.out
    this, unit_share = out.passes[out.state[PASSES]], job.unit_share / select(refines, job.refinement, 1.0)
    this.channel, this.refines = channel, refines
    this.grad_unit, this.hess_unit = (
        out.ceilings[channel] * unit_share,
        out.ceilings[channel + 1] * unit_share,
    )
    parallel(steps.for_sums, step, len(job.tallies))
    steps.totals[channel] += _tally(job, GRAD) * this.grad_unit
    steps.totals[channel + 1] += _tally(job, HESS) * this.hess_unit
    out.state[PASSES] += 1


@compiled
def _round_gradients(steps: RoundingSteps, output: int) -> bool:
    """Fill the words of one tree, and tell whether every gradient was finite."""
    job, out = steps.job, steps.job.out
    out.state[OUTPUT], out.state[PASSES] = output, 0
    steps.totals[0 : len(steps.totals)] = 0.0
    for channel in range(0, 2 * job.width, 2):
        out.passes[out.state[PASSES]].channel = channel
        parallel(steps.for_peaks, steps.measure, len(job.tallies))
        for kind in range(2):
            peak = 0
            for shard in range(len(job.tallies)):
                peak = max(peak, job.tallies[shard, kind])
            if peak >= EXPONENT:
                return False
            out.ceilings[channel + kind] = max(
                2.0**-400, simd.reinterpret((peak + MANTISSA) & EXPONENT, np.float64)
            )
        for refines in range(2):
            _add_pass(steps, steps.round, channel, refines)
            hess_error = _tally(job, VANISHED) / 4 + np.sqrt(np.float64(_tally(job, INEXACT)))
            hess_is_fine = hess_error * out.ceilings[channel + 1] * job.unit_share <= steps.tolerated_hess
            if hess_is_fine and 8 * _tally(job, COARSE_HESS) <= _tally(job, HESS):
                break
    if steps.count:
        out.ceilings[2 * job.width] = 1 / job.unit_share
        _add_pass(steps, steps.count, 2 * job.width, 0)
    return True


def rounding_step(
    gradients: Gradients,
    weights: RowWeights,
    totals: Array,
    width: int,
    least_hess: float,
    company: Company,
    *,
    keeps_words: bool,
) -> tuple[Kernel, Rounding]:
    """The kernel that fills the words for an output and the root's `totals`, and what it works on."""
    size_bits, rows, counted = (
        weights.total_copies.bit_length(),
        gradients.grad.shape[1],
        len(totals) > 2 * width,
    )
    bits = min(max(31 - size_bits, FEWEST_BITS), MOST_BITS)
    finer_bits = min(bits, 52 - bits - size_bits)  # histograms are float64, and must stay exact
    passes = 2 * width + counted
    words = Words(
        aligned((passes, rows * keeps_words), np.int64),
        np.zeros(passes, PASS),
        np.zeros(2, np.int64),
        np.ones(len(totals)),
        2 ** (31 - bits) - 1,
    )
    tallies = aligned((company.team.size, 8), np.int64, zeroed=True)
    job = Rounding(gradients, weights, words, tallies, 2.0**-bits, 2.0**finer_bits, width, keeps_words)
    leads = company.tallying(tallies, np.maximum), company.tallying(tallies, np.add)
    kernels = Kernel(_measure, job), Kernel(_round, job)
    count = Kernel(_count, job) if counted else None
    return Kernel(_round_gradients, RoundingSteps(job, *leads, *kernels, count, totals, least_hess / 64)), job
