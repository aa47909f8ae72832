"""Summing leaves at full precision, and adding them to the margins, on a device."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.cuda.launch import (
    MOST_SHARED_WORDS,
    Launch,
    Place,
    across_block,
    across_grid,
    clear_shared,
    intrinsics,
)
from hornbeam.cuda.memory import Program, Twins
from hornbeam.runtime import Array, Kernel, Record, compiled, simd
from hornbeam.runtime.relay import Relay
from hornbeam.tree.leaves import NODE_CELLS, Finishing, Leaves
from hornbeam.tree.nodes import END
from hornbeam.tree.rounding import OUTPUT, nearest
from hornbeam.tree.weights import copies_of, scale_of

LOW = 2**32 - 1


class Closing(Record):
    leaves: Leaves  # for its gradients, weights and units
    leaf_of: Array
    sums: Any  # a gradient and a hessian for each node
    steps: Any


@compiled
def _add(job: Closing, at: Place, cell: int, value: int) -> None:
    """Shared memory has quick atomics only for 32 bits, so the halves are added apart, with a carry."""
    if cell >= MOST_SHARED_WORDS:
        intrinsics.atomic_add(job.sums, cell, value)
        return
    halves = simd.reinterpret(at.shared, np.int32)
    low = (intrinsics.atomic_add(halves, 2 * cell, value) & LOW) + (value & LOW)
    intrinsics.atomic_add(halves, 2 * cell + 1, (value >> 32) + (low >> 32))


@compiled
def _clear_sums(job: Closing, at: Place, output: int, nodes: int) -> None:
    clear_shared(at, min(2 * nodes, MOST_SHARED_WORDS))


@compiled
def _sum_leaves(job: Closing, at: Place, output: int, nodes: int) -> None:
    leaves, words = job.leaves, job.leaves.words
    grad, hess = (
        leaves.gradients.grad[words.state[OUTPUT] + output],
        leaves.gradients.hess[words.state[OUTPUT] + output],
    )
    grad_scale = 1 / (words.ceilings[2 * output] * leaves.unit_share)
    hess_scale = 1 / (words.ceilings[2 * output + 1] * leaves.unit_share)
    for row in across_grid(at, len(grad)):
        scale, copies, cell = (
            scale_of(leaves.weights, row),
            copies_of(leaves.weights, row),
            2 * job.leaf_of[row],
        )
        if copies:
            _add(job, at, cell, copies * nearest(grad[row] * scale * grad_scale))
            _add(job, at, cell + 1, copies * nearest(hess[row] * scale * hess_scale))


@compiled
def _drain_sums(job: Closing, at: Place, output: int, nodes: int) -> None:
    for cell in across_block(at, 0, min(2 * nodes, MOST_SHARED_WORDS)):
        if at.shared[cell]:
            intrinsics.atomic_add(job.sums, cell, at.shared[cell])


@compiled
def _add_to_margins(job: Closing, at: Place, output: int) -> None:
    margins = job.leaves.gradients.margins[job.leaves.words.state[OUTPUT] + output]
    for row in across_grid(at, len(margins)):
        margins[row] += job.steps[job.leaf_of[row]]


SUM_LEAVES = Program((_clear_sums, _sum_leaves, _drain_sums), 512, MOST_SHARED_WORDS)
ADD_TO_MARGINS = Program((_add_to_margins,))


def finishing_on_device(finish: Kernel, label_rows: Callable[[], None], twins: Twins, relay: Relay) -> Kernel:
    assert isinstance(finish.record, Finishing)
    leaves, empty = finish.record.leaves, twins.device.empty
    (width, capacity), rows = leaves.steps.shape, len(leaves.nodes.leaf_of)
    unread: dict[str, Any] = dict.fromkeys(("nodes", "sums", "steps"))
    job = Closing(
        replace(leaves, **unread),
        leaves.nodes.leaf_of,
        empty(2 * capacity, np.int64),
        empty(capacity, np.float32),
    )
    sum_output, add_output = Launch(SUM_LEAVES, job, twins), Launch(ADD_TO_MARGINS, job, twins)

    def sum_leaves(shard: int, thread: int) -> None:
        label_rows()
        nodes = int(leaves.nodes.batch[END])
        for output in range(width):
            job.sums.clear(2 * nodes)
            sum_output.over(rows, output, nodes)
            sums = leaves.sums[0, output].reshape(capacity, NODE_CELLS)[:nodes]
            sums[:, :2], sums[:, 2:] = job.sums.fetch(np.empty((nodes, 2), np.int64)), 0

    def add_to_margins(shard: int, thread: int) -> None:
        for output in range(width):
            job.steps.send(leaves.steps[output, : leaves.nodes.batch[END]])
            add_output.over(rows, output)

    return finish.replacing(sum_leaves=relay.step(sum_leaves), add_to_margins=relay.step(add_to_margins))
