"""Partitions as the workers hold them, and a worker's own as one matrix."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hornbeam.core import DMatrix
from hornbeam.core.dmatrix import dmatrix_from
from hornbeam.core.fields import agree_on_types
from hornbeam.core.iterators import storage_at
from hornbeam.data.pages.from_batches import Batch, read_batch, read_fields, scan_batches
from hornbeam.data.pages.value_pages import keep_values
from hornbeam.data.targets import read_feature_weights, read_targets, read_weights
from hornbeam.errors import HornbeamError
from hornbeam.runtime import Array
from hornbeam.runtime.communicator import Communicator
from hornbeam.storage.data import DMatrixData
from hornbeam.storage.values import store_for

# A partition, or some of its rows: `data`, fields such as `label`, and these.
Piece = dict[str, Any]
PARTITION, POSITIONS = "partition", "positions"


def make_partition(number: int, recode: Callable[[Piece], Piece] = dict, **given: Any) -> list[Piece]:
    """Check a partition by itself, so that an error can name it."""
    data = given.pop("data")
    try:
        for name, values in given.items():
            _check_order(name, values, data)
        given = recode(given)
        fields = read_fields(data.shape[0], **given)
        read_targets(data.shape[0], **fields | {"weight": None})  # type: ignore[arg-type]
        read_weights("weight", fields.get("weight", []))
    except HornbeamError as error:
        raise HornbeamError(f"In partition {number}: {error}") from None
    return [{PARTITION: number, POSITIONS: range(data.shape[0]), "data": data, **given}]


def _check_order(name: str, values: Any, data: Any) -> None:
    if values.shape[0] != data.shape[0]:
        raise HornbeamError(
            f"{name} has {values.shape[0]} rows and the data has {data.shape[0]}. Partition them alike."
        )
    differs = hasattr(values, "iloc") and hasattr(data, "iloc") and not values.index.equals(data.index)
    if differs and values.index.sort_values().equals(data.index.sort_values()):
        raise HornbeamError(
            f"{name} has the data's index in another order. If both come from a shuffle or a merge, "
            "persist its result before taking them from it."
        )


@dataclass(frozen=True)
class MatrixSpec:
    """What a worker needs to know of a matrix, besides its own pieces."""

    starts: Array  # the id of each partition's first row
    options: dict[str, Any]  # for `read_table`
    feature_weights: Any = None
    cache_prefix: Any = None


class LocalPartitions(NamedTuple):
    spec: MatrixSpec
    keys: list[Any]  # in the worker's memory, each of a list of pieces
    is_read_often: bool


def local_matrix(
    pieces: Callable[[], Iterable[Piece]],
    spec: MatrixSpec,
    communicator: Communicator,
    threads: int,
    is_read_often: bool,
) -> DMatrix:
    """A matrix of one worker's rows, whose statistics are those of all the workers' rows."""

    def batches() -> Iterator[Batch]:
        for piece in pieces():
            given = {name: piece[name] for name in piece.keys() - {PARTITION, POSITIONS, "data"}}
            yield read_batch(piece["data"], spec.options, given)

    ids = [spec.starts[piece[PARTITION]] + _as_array(piece[POSITIONS]) for piece in pieces()]
    storage = storage_at(spec.cache_prefix or ())
    table, schema, fields = scan_batches(batches, storage, threads, communicator=communicator, steady=True)
    targets = read_targets(
        table.rows, **fields, communicator=communicator, row_ids=np.concatenate([_as_array(range(0)), *ids])
    )
    samples = DMatrixData(
        store_for(keep_values(table) if is_read_often else table),
        schema,
        targets,
        read_feature_weights(spec.feature_weights, schema.columns),
        communicator,
    )
    agree_on_types(samples)
    return dmatrix_from(samples)


def _as_array(positions: range | Array) -> Array:
    return np.arange(positions.stop, dtype=np.int64) if isinstance(positions, range) else positions
