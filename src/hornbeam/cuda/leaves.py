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
from hornbeam.tree.leaves import NODE_CELLS, Finishing, Leaves, leaf_terms
from hornbeam.tree.nodes import END
from hornbeam.tree.quantize import scales_of
from hornbeam.tree.weights import copies_of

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
def _clear_sums(job: Closing, at: Place, number: int, nodes: int) -> None:
    clear_shared(at, min(2 * nodes, MOST_SHARED_WORDS))


@compiled
def _sum_leaves(job: Closing, at: Place, number: int, nodes: int) -> None:
    plane = job.leaves.words.leaf_planes[number]
    scales = scales_of(plane)
    for row in across_grid(at, len(job.leaf_of)):
        if copies_of(job.leaves.weights, row):
            grad, hess = leaf_terms(job.leaves, plane, scales, row)
            _add(job, at, 2 * job.leaf_of[row], grad)
            _add(job, at, 2 * job.leaf_of[row] + 1, hess)


@compiled
def _drain_sums(job: Closing, at: Place, number: int, nodes: int) -> None:
    for cell in across_block(at, 0, min(2 * nodes, MOST_SHARED_WORDS)):
        if at.shared[cell]:
            intrinsics.atomic_add(job.sums, cell, at.shared[cell])


@compiled
def _add_to_margins(job: Closing, at: Place, output: int) -> None:
    margins = job.leaves.gradients.margins[job.leaves.words.leaf_planes[output].output]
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
        twins.send(leaves.words.leaf_planes)
        for number in range(len(leaves.words.leaf_planes)):
            job.sums.clear(2 * nodes)
            sum_output.over(rows, number, nodes)
            sums = leaves.sums[0, number].reshape(capacity, NODE_CELLS)[:nodes]
            sums[:, :2], sums[:, 2:] = job.sums.fetch(np.empty((nodes, 2), np.int64)), 0

    def add_to_margins(shard: int, thread: int) -> None:
        for output in range(width):
            job.steps.send(leaves.steps[output, : leaves.nodes.batch[END]])
            add_output.over(rows, output)

    return finish.replacing(sum_leaves=relay.step(sum_leaves), add_to_margins=relay.step(add_to_margins))
