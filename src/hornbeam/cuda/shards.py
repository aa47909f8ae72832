"""Drawing rows and rounding gradients on a device, by the CPU's own steps: each thread is one small shard."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.cuda.launch import Launch, Place, across_block, across_grid, clear_shared, intrinsics
from hornbeam.cuda.memory import Program, Twins
from hornbeam.runtime import Array, Kernel, Record, compiled
from hornbeam.runtime.relay import Relay
from hornbeam.tree.quantize import GradientQuantizer, QuantizeArgs
from hornbeam.tree.sampling import Sampling, SamplingSteps

SHARD_ROWS, TALLIES = 64, 8  # `team.share` makes no smaller shards


class Sharded(Record):
    step: Any  # (job, shard, thread), which may fill the shard's row of `job.tallies`
    job: QuantizeArgs | Sampling
    merged: Array


@compiled
def _merge(tallies: Array, kind: int, value: int, by_peak: int) -> None:
    if by_peak:
        intrinsics.atomic_max(tallies, kind, value)
    else:
        intrinsics.atomic_add(tallies, kind, value)


@compiled
def _clear(work: Sharded, at: Place, by_peak: int) -> None:
    clear_shared(at, TALLIES)


@compiled
def _run_shards(work: Sharded, at: Place, by_peak: int) -> None:
    for shard in across_grid(at, len(work.job.tallies)):
        tally = work.job.tallies[shard]
        tally[0:TALLIES] = 0
        work.step(work.job, shard, 0)
        for kind in range(TALLIES):
            if tally[kind]:
                _merge(at.shared, kind, tally[kind], by_peak)


@compiled
def _merge_blocks(work: Sharded, at: Place, by_peak: int) -> None:
    for kind in across_block(at, 0, TALLIES):
        _merge(work.merged[0], kind, at.shared[kind], by_peak)


RUN_SHARDS = Program((_clear, _run_shards, _merge_blocks), 64, TALLIES)


def _mover(
    job: Any, state: tuple[Array, ...], twins: Twins, relay: Relay, **changes: Any
) -> Callable[..., Any]:
    """A call that moves a step of `job` to the device. `state` is what the host sets between steps."""
    shards = -(-job.gradients.grad.shape[1] // SHARD_ROWS)
    sharded = replace(job, tallies=twins.device.empty((shards, TALLIES), np.int64), **changes)

    def moved(kernel: Kernel | None, *, by_peak: bool = False) -> Kernel | None:
        if kernel is None:
            return None
        launch = Launch(RUN_SHARDS, Sharded(kernel.function, sharded, job.tallies), twins)

        def step(shard: int, thread: int) -> None:
            twins.send(*state)
            twins[job.tallies].clear()
            launch.over(shards, by_peak)
            twins.fetch(job.tallies)

        return relay.step(step)

    return moved


def rounding_on_device(rounding: Kernel, twins: Twins, relay: Relay) -> Kernel:
    steps = rounding.record
    assert isinstance(steps, GradientQuantizer)
    words = steps.job.out
    move = _mover(steps.job, (words.state, words.planes), twins, relay, stores=True)
    return rounding.replacing(
        measure_shard=move(steps.measure_shard, by_peak=True),
        quantize_shard=move(steps.quantize_shard),
        count_shard=move(steps.count_shard),
    )


def sampling_on_device(sampling: Kernel, twins: Twins, relay: Relay) -> Kernel:
    steps = sampling.record
    assert isinstance(steps, SamplingSteps)
    move = _mover(steps.job, (steps.job.state, steps.job.limits), twins, relay)
    return sampling.replacing(
        draw=move(steps.draw), measure=move(steps.measure, by_peak=True), tally=move(steps.tally)
    )
