"""The nodes that wait to be split: a binary heap, by highest priority and then lowest number."""

from typing import Any

import numpy as np

from hornbeam.runtime import Array, compiled

QUEUE_ENTRY = np.dtype([("priority", np.float64), ("number", np.int64), ("node", np.int64)])


@compiled
def _goes_before(entry: Any, priority: float, number: int) -> bool:
    return bool(entry.priority > priority or (entry.priority == priority and entry.number < number))


@compiled
def push(queue: Array, hole: int, priority: float, number: int, node: int) -> None:
    """Fill a hole at the bottom of the heap, moving it up as far as the node belongs."""
    while hole > 0 and not _goes_before(queue[(hole - 1) >> 1], priority, number):
        parent = (hole - 1) >> 1
        queue[hole] = queue[parent]
        hole = parent
    queue[hole].priority, queue[hole].number, queue[hole].node = priority, number, node


@compiled
def pop(queue: Array, size: int) -> None:
    """Remove the first entry of a heap of `size`."""
    hole, child = 0, 1
    while child < size - 1:
        if child + 2 < size and _goes_before(queue[child + 1], queue[child].priority, queue[child].number):
            child += 1
        queue[hole] = queue[child]
        hole, child = child, 2 * child + 1
    last = queue[size - 1]
    push(queue, hole, last.priority, last.number, last.node)
