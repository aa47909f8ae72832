"""Allreduce among workers that exchange messages in pairs.

The ranks are halved again and again. From the smallest groups up, each rank swaps its half's result with a
rank of the other half. So it receives one message for each stage, about log₂(ranks) in all:

    0 1 2 3 4     0↔1   3↔4
                  2↔3   2→4
                  0↔2   1↔3   1→4
"""

import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from hornbeam.runtime.communicator import Communicator, Item


class Stage(NamedTuple):
    """Whom a rank hears from in one stage of an allreduce, and whom it sends to."""

    source: int
    destinations: list[int]


def stages_of(rank: int, size: int) -> list[Stage]:
    """A rank's stages, in the order in which it goes through them."""
    stages = []
    group = range(size)
    while len(group) > 1:
        lower, upper = group[: len(group) // 2], group[len(group) // 2 :]
        group, other = (lower, upper) if rank in lower else (upper, lower)
        offset = rank - group.start
        served = other[offset:] if rank == group[-1] else other[offset : offset + 1]
        stages.append(Stage(other[min(offset, len(other) - 1)], list(served)))
    return stages[::-1]


class PairwiseCommunicator(Communicator):
    """A communicator over any transport of bytes between two ranks.

    `send` must not wait for the receiver, and messages between two ranks must keep their order.
    """

    def __init__(
        self, rank: int, size: int, send: Callable[[int, bytes], None], receive: Callable[[int], bytes]
    ) -> None:
        self.rank, self.size = rank, size
        self._send, self._receive = send, receive
        self._stages = stages_of(rank, size)
        self.sent_messages = self.sent_bytes = 0

    def _give(self, ranks: list[int], item: Any) -> None:
        message = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        for rank in ranks:
            self._send(rank, message)
            self.sent_messages += 1
            self.sent_bytes += len(message)

    def allreduce(self, item: Item, merge: Callable[..., Any]) -> Item:
        for stage in self._stages:
            self._give(stage.destinations, item)
            theirs = pickle.loads(self._receive(stage.source))
            item = merge(item, theirs) if self.rank < stage.source else merge(theirs, item)
        return item

    def gather(self, item: Item) -> list[Item]:
        items = [item]
        for stage in self._stages:
            if stage.source < self.rank:
                self._give([stage.source], items)
                return []
            items += pickle.loads(self._receive(stage.source))
        return items
