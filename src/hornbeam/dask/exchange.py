"""Peers that combine by exchanging messages in pairs.

The ranks are halved again and again. From the smallest groups up, each rank swaps its half's result with a
rank of the other half. So it receives one message for each level, about log₂(ranks) in all:

    0 1 2 3 4     0↔1   3↔4
                  2↔3   2→4
                  0↔2   1↔3   1→4
"""

import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from hornbeam.runtime.peers import Item, Peers


class Level(NamedTuple):
    source: int
    destinations: list[int]


def levels_of(rank: int, size: int) -> list[Level]:
    levels, group = [], range(size)
    while len(group) > 1:
        lower, upper = group[: len(group) // 2], group[len(group) // 2 :]
        group, other = (lower, upper) if rank in lower else (upper, lower)
        place = rank - group.start
        served = other[place:] if rank == group[-1] else other[place : place + 1]
        levels.append(Level(other[min(place, len(other) - 1)], list(served)))
    return levels[::-1]


class ExchangingPeers(Peers):
    """`send` must not wait for the receiver, and messages between two ranks must keep their order."""

    def __init__(
        self, rank: int, size: int, send: Callable[[int, bytes], None], receive: Callable[[int], Any]
    ) -> None:
        self.rank, self.size, self._send, self._receive = rank, size, send, receive
        self._levels = levels_of(rank, size)
        self.sent_messages = self.sent_bytes = 0

    def _give(self, ranks: list[int], item: Any) -> None:
        message = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        for rank in ranks:
            self._send(rank, message)
            self.sent_messages, self.sent_bytes = self.sent_messages + 1, self.sent_bytes + len(message)

    def combine(self, item: Item, merge: Callable[..., Any]) -> Item:
        for level in self._levels:
            self._give(level.destinations, item)
            theirs = pickle.loads(self._receive(level.source))
            item = merge(item, theirs) if self.rank < level.source else merge(theirs, item)
        return item

    def collect(self, item: Item) -> list[Item]:
        items = [item]
        for level in self._levels:
            if level.source < self.rank:
                self._give([level.source], items)
                return []
            items += pickle.loads(self._receive(level.source))
        return items
