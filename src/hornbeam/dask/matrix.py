"""Dask arrays and frames, held on the workers partition by partition."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import dask
import dask.array
import numpy as np
from distributed import Client, Future, get_client

from hornbeam.core.categories import Categories
from hornbeam.dask.partitions import MatrixSpec, Piece, make_partition
from hornbeam.dask.queries import with_whole_queries
from hornbeam.errors import HornbeamError
from hornbeam.params import read_params


def client_or_default(client: Client | None) -> Client:
    client = get_client() if client is None else client
    if not isinstance(client, Client):
        raise TypeError(
            f"The first argument must be a distributed.Client or None, not a {type(client).__name__}."
        )
    if client.asynchronous:
        raise HornbeamError("An asynchronous Client is not supported. Use one without asynchronous=True.")
    return client


def in_whole_rows(name: str, collection: Any, data: Any = None) -> Any:
    """A collection whose partitions are whole rows, and as many as those of `data`."""
    if not (isinstance(collection, dask.array.Array) or hasattr(collection, "map_partitions")):
        raise TypeError(f"{name} must be a Dask array, frame or series, not a {type(collection).__name__}.")
    if isinstance(collection, dask.array.Array):
        chunks: dict[int, Any] = dict.fromkeys(range(1, collection.ndim), -1)
        if isinstance(data, dask.array.Array) and not math.isnan(data.shape[0] + collection.shape[0]):
            if len(collection) != len(data):
                raise HornbeamError(
                    f"{name} has length {len(collection)}, but the data has {len(data)} rows."
                )
            chunks[0] = data.chunks[0]
        if any(
            len(collection.chunks[axis]) > 1 if axis else collection.chunks[0] != chunks[0] for axis in chunks
        ):
            collection = collection.rechunk(chunks)
    if data is not None and collection.npartitions != data.npartitions:
        raise HornbeamError(
            f"{name} has {collection.npartitions} partitions and the data has {data.npartitions}. "
            "Partition them alike. If both come from one frame, persist it first."
        )
    return collection


def partitions_of(collection: Any) -> list[Any]:
    if isinstance(collection, dask.array.Array):
        return list(collection.to_delayed().ravel())
    # Dask's full optimiser joins more Parquet files the fewer columns are read, so X and y would not match.
    return list(collection.simplify().to_delayed(optimize_graph=False))


def _shape(partition: list[Piece]) -> tuple[int, ...]:
    return tuple(partition[0]["data"].shape)


class Recoded(NamedTuple):
    """Labels that are not numbers yet, and what puts a partition's fields right."""

    values: Any
    recode: Callable[[Piece], Piece]


class DaskDMatrix:
    """Computes Dask collections and keeps their partitions on the workers. The arguments are DMatrix's.

    With `cache_prefix`, each worker keeps its bins in pages on its own disk, as a `DataIter` does.
    """

    max_bin: int | None = None

    def __init__(
        self,
        client: Client | None,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Any = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        cache_prefix: Any = None,
    ) -> None:
        client, data = client_or_default(client), in_whole_rows("data", data)
        if group is not None:
            raise HornbeamError("group cannot be partitioned with the rows. Give qid instead.")
        if data.ndim != 2:
            raise HornbeamError(f"Features must have 2 dimensions, not {data.ndim}.")
        label, recode = label if isinstance(label, Recoded) else (label, dict)
        given = {
            "data": data,
            "label": label,
            "weight": weight,
            "base_margin": base_margin,
            "qid": qid,
            "label_lower_bound": label_lower_bound,
            "label_upper_bound": label_upper_bound,
        }
        columns = {
            name: partitions_of(in_whole_rows(name, each, data))
            for name, each in given.items()
            if each is not None
        }
        make = dask.delayed(partial(make_partition, recode=recode), name=f"hornbeam-partition-{uuid4().hex}")
        self._partitions: list[Future] = client.compute(
            [
                make(number, **{name: parts[number] for name, parts in columns.items()})
                for number in range(data.npartitions)
            ]
        )
        shapes = client.gather(client.map(_shape, self._partitions))
        self._columns = int(shapes[0][1])
        self._shares = self._partitions if qid is None else with_whole_queries(client, self._partitions)
        self.missing, self.enable_categorical = missing, enable_categorical
        self.feature_names, self.feature_types = feature_names, feature_types
        self._starts = np.cumsum([0, *(shape[0] for shape in shapes)])
        self._feature_weights, self._cache_prefix = dask.compute(feature_weights)[0], cache_prefix
        self._sample = sample_of(data)

    @property
    def _spec(self) -> MatrixSpec:
        """Made when it is needed, since the public attributes may be set until then."""
        options = {
            "missing": self.missing,
            "feature_names": self.feature_names,
            "feature_types": None if isinstance(self.feature_types, Categories) else self.feature_types,
            "enable_categorical": self.enable_categorical,
        }
        return MatrixSpec(self._starts, options, self._feature_weights, self._cache_prefix)

    def num_row(self) -> int:
        return int(self._starts[-1])

    def num_col(self) -> int:
        return self._columns


def sample_of(data: Any) -> Any:
    """Data of the same kind with no rows."""
    if isinstance(data, dask.array.Array):
        return np.empty((0, data.shape[1]), data.dtype)
    from dask.dataframe.utils import make_meta

    return make_meta(data)


class DaskQuantileDMatrix(DaskDMatrix):
    """A DaskDMatrix for `hist` with this `max_bin`. Evaluation uses the values, whatever `ref` is."""

    def __init__(
        self,
        client: Client | None,
        data: Any,
        label: Any = None,
        *,
        max_bin: int | None = None,
        ref: DaskDMatrix | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(ref, DaskDMatrix | None):
            raise TypeError(f"ref must be a DaskDMatrix, not a {type(ref).__name__}.")
        self.max_bin = None if max_bin is None else read_params({"max_bin": max_bin}).max_bin
        super().__init__(client, data, label, **options)
