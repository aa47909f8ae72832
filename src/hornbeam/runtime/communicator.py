"""The communicator, through which workers that train one model together combine what they have summed.

All workers run the same code, each on rows of its own. They must therefore make the same calls here in the
same order: nothing that depends on one worker's rows may decide on a call.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item")


class Communicator:
    """The collective operations, for a process that works alone. A subclass connects several workers."""

    rank, size = 0, 1

    def allreduce(self, item: Item, merge: Callable[..., Any]) -> Item:
        """Every worker's item, merged in the order of the ranks, however the merges are grouped."""
        return item

    def allreduce_sum(self, item: Any) -> Any:
        """The sum of numbers or arrays. It must be exact, or it would depend on the grouping."""
        return self.allreduce(item, np.add)

    def allreduce_any(self, truths: Any) -> Any:
        """Whether a truth, or each of an array of them, holds on any worker."""
        return self.allreduce(truths, np.logical_or)

    def broadcast(self, item: Any) -> Any:
        """The item of rank 0."""
        return self.allreduce(None if self.rank else item, lambda first, _: first)

    def gather(self, item: Item) -> list[Item]:
        """Every worker's item for rank 0, and none for the others."""
        return [item]


LOCAL = Communicator()
