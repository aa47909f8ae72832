"""Moving the rows of a query that lies in several partitions to the first of them."""

from collections import defaultdict
from itertools import chain
from typing import Any

import numpy as np
from distributed import Client, Future

from hornbeam.data.readers.vectors import read_ids
from hornbeam.distributed.partitions import PARTITION, POSITIONS, Piece
from hornbeam.errors import HornbeamError
from hornbeam.runtime import Array

MAX_MOVES_PER_PARTITION = 32


def with_whole_queries(client: Client, partitions: list[Future]) -> list[Future]:
    """The shares of the data: lists of pieces, such that no query lies in two of them."""
    distinct = client.gather(client.map(_distinct_ids, partitions))
    holders = np.arange(len(partitions)).repeat([len(ids) for ids in distinct])
    every = np.concatenate([ids for ids in distinct if len(ids)] or [holders])
    _, firsts, queries = np.unique(every, return_index=True, return_inverse=True)
    homes = np.split(holders[firsts[queries]], np.cumsum([len(ids) for ids in distinct])[:-1])
    if sum(len(np.unique(own)) for own in homes) > MAX_MOVES_PER_PARTITION * len(partitions):
        raise HornbeamError(
            "The rows of the queries are scattered over the partitions. Sort the data by qid."
        )
    arrivals = defaultdict(list)
    for number, (partition, ids, own) in enumerate(zip(partitions, distinct, homes, strict=True)):
        if (own == number).all():
            arrivals[number].append(partition)
            continue
        for home in np.unique(own).tolist():
            stays = home == number  # then the few that leave are named
            arrivals[home].append(client.submit(_of_queries, partition, ids[(own == home) != stays], stays))
    return [each[0] if len(each) == 1 else client.submit(_joined, *each) for each in arrivals.values()]


def _distinct_ids(partition: list[Piece]) -> Array:
    return np.unique(read_ids("qid", partition[0]["qid"]))


def _of_queries(partition: list[Piece], ids: Array, invert: bool) -> list[Piece]:
    """The rows of a partition that belong to the queries `ids`, or with `invert` all others."""
    [piece] = partition
    positions = np.flatnonzero(np.isin(read_ids("qid", piece["qid"]), ids, invert=invert))
    in_one_run = positions[-1] - positions[0] < len(positions)
    rows: Any = slice(positions[0], positions[-1] + 1) if in_one_run else positions  # a slice copies nothing
    names = piece.keys() - {PARTITION, POSITIONS}
    taken = {
        name: (piece[name].iloc if hasattr(piece[name], "iloc") else piece[name])[rows] for name in names
    }
    return [piece | taken | {POSITIONS: positions}]


def _joined(*lists: list[Piece]) -> list[Piece]:
    return list(chain(*lists))
