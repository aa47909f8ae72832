"""What binning is told, besides the table."""

from typing import NamedTuple

from hornbeam.runtime import Array
from hornbeam.runtime.communicator import Communicator
from hornbeam.runtime.team import Team


class BinRequest(NamedTuple):
    """How to bin a table, and the threads and workers that do it."""

    categorical: list[int]
    weights: Array | None  # of the rows
    max_bin: int
    team: Team
    communicator: Communicator
