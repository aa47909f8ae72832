"""The nodes that wait to be split: a binary heap, by highest priority and then lowest number."""

from typing import Any

import numpy as np

from hornbeam.runtime import Array, compiled

WAITING = np.dtype([("priority", np.float64), ("number", np.int64), ("node", np.int64)])


@compiled
def _goes_before(waiting: Any, priority: float, number: int) -> bool:
    return bool(waiting.priority > priority or (waiting.priority == priority and waiting.number < number))


@compiled
def put(queue: Array, hole: int, priority: float, number: int, node: int) -> None:
    """Fill a hole at the bottom of the heap, moving it up as far as the node belongs."""
    while hole > 0 and not _goes_before(queue[(hole - 1) >> 1], priority, number):
        queue[hole], hole = queue[(hole - 1) >> 1], (hole - 1) >> 1
    queue[hole].priority, queue[hole].number, queue[hole].node = priority, number, node


@compiled
def drop_first(queue: Array, size: int) -> None:
    hole, child, last = 0, 1, queue[size - 1]
    while child < size - 1:
        child += child + 2 < size and _goes_before(
            queue[child + 1], queue[child].priority, queue[child].number
        )
        queue[hole], hole, child = queue[child], child, 2 * child + 1
    put(queue, hole, last.priority, last.number, last.node)
