"""Which rows a tree learns from."""

import numpy as np

from hornbeam.data.gradients import Gradients
from hornbeam.params import Params
from hornbeam.runtime import Array, Const, Kernel, Record, aligned, compiled, select, simd
from hornbeam.runtime.draws import substream, uniform
from hornbeam.runtime.elementary import sqrt
from hornbeam.runtime.peers import Company
from hornbeam.runtime.team import parallel, share
from hornbeam.tree.quantize import EXPONENT, MIN_CEILING, magnitude, nearest
from hornbeam.tree.weights import RowWeights, copies_of, scale_of

ROW_DRAWS = -1  # beside the draws of features
HESS_SHARE = 0.1  # of the squared hessian in a row's importance
IMPORTANCE_BITS = 30  # fewer if there are too many rows for their sum
KEY, OUTPUT = 0, 1
PEAK, CERTAIN = 0, 1  # the greatest importance, and that from which a row is always kept
COUNT, TOTAL = 0, 1


class Sampling(Record):
    gradients: Gradients
    given: RowWeights
    drawn: RowWeights
    rate: float
    units: float  # in the greatest importance
    width: int
    state: Array
    limits: Array
    tallies: Array  # (shards, 8)
    row_ids: Array
    has_ids: Const  # else rows are numbered from 0


@compiled
def _draw_for(job: Sampling, key: int, row: int) -> float:
    draw: float = uniform(key, job.row_ids[row] if job.has_ids else row)
    return draw


@compiled
def _draw_uniformly(job: Sampling, shard: int, thread: int) -> None:
    first, end = share(len(job.drawn.copies), shard, len(job.tallies))
    key = job.state[KEY]
    for row in range(first, end):
        job.drawn.copies[row] = copies_of(job.given, row) * (_draw_for(job, key, row) < job.rate)


@compiled
def _measure_importance(job: Sampling, shard: int, thread: int) -> None:
    first, end = share(len(job.drawn.copies), shard, len(job.tallies))
    importance, peak = job.drawn.scales, 0
    importance[first:end] = 0.0
    for output in range(job.state[OUTPUT], job.state[OUTPUT] + job.width):
        grad, hess = job.gradients.grad[output], job.gradients.hess[output]
        for row in range(first, end):
            importance[row] += np.float64(grad[row]) * grad[row] + HESS_SHARE * hess[row] * hess[row]
    for row in range(first, end):
        weight = scale_of(job.given, row) * copies_of(job.given, row)
        importance[row] = select(weight > 0, sqrt(importance[row]) * weight, 0.0)
        peak = max(peak, magnitude(importance[row]))
    job.tallies[shard, TOTAL] = peak


@compiled
def _tally_importance(job: Sampling, shard: int, thread: int) -> None:
    first, end = share(len(job.drawn.copies), shard, len(job.tallies))
    certain, scale, count, total = (
        job.limits[CERTAIN],
        job.units / min(job.limits[PEAK], job.limits[CERTAIN]),
        0,
        0,
    )
    for row in range(first, end):
        count += job.drawn.scales[row] >= certain
        units = max(
            nearest(job.drawn.scales[row] * scale), np.int64(job.drawn.scales[row] > 0)
        )  # none is lost
        total += select(job.drawn.scales[row] >= certain, 0, units)
    job.tallies[shard, COUNT], job.tallies[shard, TOTAL] = count, total


@compiled
def _draw_by_importance(job: Sampling, shard: int, thread: int) -> None:
    first, end = share(len(job.drawn.copies), shard, len(job.tallies))
    key, certain = job.state[KEY], job.limits[CERTAIN]
    for row in range(first, end):
        chance = min(1.0, job.drawn.scales[row] / certain)  # NaN gives 1, so that the row is reported
        job.drawn.copies[row] = _draw_for(job, key, row) < chance
        job.drawn.scales[row] = scale_of(job.given, row) * copies_of(job.given, row) / chance


class SamplingSteps(Record):
    job: Sampling
    team: Kernel
    draw: Kernel
    measure: Kernel | None
    tally: Kernel | None
    for_peaks: Kernel | None  # each a `Company.tallying`
    for_sums: Kernel | None


@compiled
def _find_certain_importance(steps: SamplingSteps) -> None:
    """Solve Σ min(1, importance / u) = rows wanted. Each step lowers u, until no more rows reach it."""
    job, shards, peak = steps.job, len(steps.job.tallies), 0
    parallel(steps.for_peaks, steps.measure, shards)
    for shard in range(shards):
        peak = max(peak, job.tallies[shard, TOTAL])
    job.limits[PEAK], job.limits[CERTAIN] = simd.reinterpret(peak, np.float64), np.inf
    wanted, last_count = max(1, int(job.drawn.total_copies * job.rate)), -1
    while 0 < peak < EXPONENT:
        parallel(steps.for_sums, steps.tally, shards)
        count = total = 0
        for shard in range(shards):
            count, total = count + job.tallies[shard, COUNT], total + job.tallies[shard, TOTAL]
        if count >= wanted or total == 0:
            break
        unit = min(job.limits[PEAK], job.limits[CERTAIN]) / job.units
        lowered = total * unit / (wanted - count)
        # Beside an outlier the unit was too coarse for the other rows, and a finer one lowers u again.
        if count <= last_count and not MIN_CEILING < lowered < 0.99 * job.limits[CERTAIN]:
            break
        job.limits[CERTAIN], last_count = lowered, count


@compiled
def _sample_uniformly(steps: SamplingSteps, output: int, key: int) -> None:
    steps.job.state[KEY], steps.job.state[OUTPUT] = substream(key, ROW_DRAWS), output
    parallel(steps.team, steps.draw, len(steps.job.tallies))


@compiled
def _sample_by_importance(steps: SamplingSteps, output: int, key: int) -> None:
    steps.job.state[OUTPUT] = output
    _find_certain_importance(steps)
    _sample_uniformly(steps, output, key)


def sampling_step(
    params: Params,
    gradients: Gradients,
    given: RowWeights,
    width: int,
    company: Company,
    row_ids: Array | None,
) -> tuple[Kernel | None, RowWeights]:
    """The kernel that draws a tree's rows, if any is needed, and the weights that the tree then sees."""
    if params.subsample == 1:
        return None, given
    rows, by_importance = gradients.grad.shape[1], params.sampling_method == "gradient_based"
    copies = np.empty(rows, np.uint16)
    if by_importance:
        drawn = RowWeights(np.empty(rows), copies, True, True, int(company.peers.total(rows)), 1)
    else:
        drawn = RowWeights(given.scales, copies, given.scaled, True, given.total_copies, given.most_copies)
    tallies, lead = aligned((company.team.size, 8), np.int64, zeroed=True), company.team.lead
    scratch = np.zeros(2, np.int64), np.zeros(2), tallies
    ids = (np.empty(0, np.int64), False) if row_ids is None else (row_ids, True)
    units = 2.0 ** min(IMPORTANCE_BITS, 62 - drawn.total_copies.bit_length())
    job = Sampling(gradients, given, drawn, params.subsample, units, width, *scratch, *ids)
    if not by_importance:
        steps = SamplingSteps(job, lead, Kernel(_draw_uniformly, job), None, None, None, None)
        return Kernel(_sample_uniformly, steps), drawn
    kernels = (
        Kernel(_draw_by_importance, job),
        Kernel(_measure_importance, job),
        Kernel(_tally_importance, job),
    )
    leads = company.tallying(tallies, np.maximum), company.tallying(tallies, np.add)
    return Kernel(_sample_by_importance, SamplingSteps(job, lead, *kernels, *leads)), drawn
