"""Processes that train one model together, each on rows of its own.

All of them run the same code, and meet wherever something is summed over rows. They must therefore make the
same calls to `Peers` in the same order: nothing that depends on one process's rows may decide on a call.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from hornbeam.runtime import Array, Kernel
from hornbeam.runtime.relay import Relay
from hornbeam.runtime.team import Team

Item = TypeVar("Item")


class Peers:
    """A process that works alone. A subclass connects several."""

    rank, size = 0, 1

    def combine(self, item: Item, merge: Callable[..., Any]) -> Item:
        """Every process's item, merged in the order of the processes, however the merges are grouped."""
        return item

    def total(self, item: Any) -> Any:
        """The sum of numbers or arrays. It must be exact, or it would depend on the grouping."""
        return self.combine(item, np.add)

    def any(self, truths: Any) -> Any:
        return self.combine(truths, np.logical_or)

    def announce(self, item: Any) -> Any:
        """The first process's item."""
        return self.combine(None if self.rank else item, lambda first, _: first)

    def collect(self, item: Item) -> list[Item]:
        """Every process's item for the first process, and none for the others."""
        return [item]


ALONE = Peers()


@dataclass(frozen=True)
class Company:
    """A process's threads, and its peers."""

    team: Team
    peers: Peers = ALONE
    relay: Relay = field(default_factory=Relay)

    def tallying(self, tallies: Array, merge: np.ufunc, used: Callable[[], int] | None = None) -> Kernel:
        """A `Team.lead` for steps that fill a row of `tallies` for each shard. Peers' shards count too.

        Zero must be neutral to `merge`. `used` tells how much of the last axis matters.
        """
        if self.peers.size == 1:
            return self.team.lead

        def lead(step: int, shards: int) -> None:
            self.team.lead(step, shards)
            filled = tallies[..., : used() if used else None]
            merged = self.peers.combine(merge.reduce(filled), merge)
            filled[0], filled[1:] = merged, 0

        return self.relay.step(lead)
