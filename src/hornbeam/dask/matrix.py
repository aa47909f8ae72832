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

from hornbeam.core.categories import FeatureTypes, table_options
from hornbeam.dask.whole_queries import with_whole_queries
from hornbeam.distributed.partitions import MatrixSpec, Piece, make_partition
from hornbeam.errors import HornbeamError
from hornbeam.params import read_params
from hornbeam.typing import ArrayLike, PathLike, TableLike


def client_or_default(client: Client | None) -> Client:
    """A checked client, or for None the current one."""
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
    """A `Delayed` for each partition."""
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
    """Features and labels that stay on a cluster's workers, partition by partition.

    The collections are computed at once. Bins are made in each training, so the attributes `missing`,
    `feature_names` and `feature_types` may be set until then.

    Parameters
    ----------
    client : distributed.Client or None
        None stands for the current client.
    data : Dask array or frame of shape (rows, features)
        Its partitions may be NumPy arrays, SciPy sparse matrices or pandas frames.
    label, weight, base_margin, qid, label_lower_bound, label_upper_bound : Dask array or series, optional
        As for DMatrix, and partitioned as the rows are. Arrays of known size are rechunked to match.
        Weights are by row, also where there are queries.
    missing : float, optional
        A value that stands for a missing one, besides NaN.
    silent : bool
        Accepted only for compatibility: nothing is printed.
    feature_names, feature_types, feature_weights, enable_categorical
        As for DMatrix.
    group : None
        Refused, since sizes cannot be partitioned with the rows. Give `qid`.
    cache_prefix : path or list of paths, optional
        Where each worker keeps its bins in pages on its own disk. By default they are in memory.
    """

    max_bin: int | None = None

    def __init__(
        self,
        client: Client | None,
        data: TableLike,
        label: ArrayLike | Recoded | None = None,
        *,
        weight: ArrayLike | None = None,
        base_margin: ArrayLike | None = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: FeatureTypes | None = None,
        group: None = None,
        qid: ArrayLike | None = None,
        label_lower_bound: ArrayLike | None = None,
        label_upper_bound: ArrayLike | None = None,
        feature_weights: ArrayLike | None = None,
        enable_categorical: bool = True,
        cache_prefix: PathLike | Sequence[PathLike] | None = None,
    ) -> None:
        client = client_or_default(client)
        rows = in_whole_rows("data", data)
        if group is not None:
            raise HornbeamError("group cannot be partitioned with the rows. Give qid instead.")
        if rows.ndim != 2:
            raise HornbeamError(f"Features must have 2 dimensions, not {rows.ndim}.")
        label, recode = label if isinstance(label, Recoded) else (label, dict)
        given = {
            "data": rows,
            "label": label,
            "weight": weight,
            "base_margin": base_margin,
            "qid": qid,
            "label_lower_bound": label_lower_bound,
            "label_upper_bound": label_upper_bound,
        }
        columns = {
            name: partitions_of(in_whole_rows(name, each, rows))
            for name, each in given.items()
            if each is not None
        }
        make = dask.delayed(partial(make_partition, recode=recode), name=f"hornbeam-partition-{uuid4().hex}")
        self._partitions: list[Future] = client.compute(
            [
                make(number, **{name: parts[number] for name, parts in columns.items()})
                for number in range(rows.npartitions)
            ]
        )
        shapes = client.gather(client.map(_shape, self._partitions))
        self._columns = int(shapes[0][1])
        # What a worker trains on: the partitions, or their pieces regrouped so that queries are whole.
        self._shares = self._partitions if qid is None else with_whole_queries(client, self._partitions)
        self.missing = missing
        self.enable_categorical = enable_categorical
        self.feature_names, self.feature_types = feature_names, feature_types
        self._starts = np.cumsum([0, *(shape[0] for shape in shapes)])
        [self._feature_weights] = dask.compute(feature_weights)
        self._cache_prefix = cache_prefix
        self._sample = sample_of(rows)

    @property
    def _spec(self) -> MatrixSpec:
        """What the workers must know. It is made late, since attributes may be set until then."""
        options = table_options(self.missing, self.feature_names, self.feature_types, self.enable_categorical)
        return MatrixSpec(self._starts, options, self._feature_weights, self._cache_prefix)

    def num_row(self) -> int:
        """The number of rows on all workers."""
        return int(self._starts[-1])

    def num_col(self) -> int:
        """The number of features."""
        return self._columns


def sample_of(data: Any) -> Any:
    """Data of the same kind with no rows."""
    if isinstance(data, dask.array.Array):
        return np.empty((0, data.shape[1]), data.dtype)
    from dask.dataframe.utils import make_meta

    return make_meta(data)


class DaskQuantileDMatrix(DaskDMatrix):
    """A DaskDMatrix for training with `hist` at one `max_bin`.

    Parameters
    ----------
    client, data, label, **options
        As for DaskDMatrix.
    max_bin : int, optional
        The most bins of a feature. Training must have the same.
    ref : DaskDMatrix, optional
        Accepted only for compatibility: evaluation uses the values, and needs no other matrix's bins.
    """

    def __init__(
        self,
        client: Client | None,
        data: TableLike,
        label: ArrayLike | Recoded | None = None,
        *,
        max_bin: int | None = None,
        ref: DaskDMatrix | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(ref, DaskDMatrix | None):
            raise TypeError(f"ref must be a DaskDMatrix, not a {type(ref).__name__}.")
        self.max_bin = None if max_bin is None else read_params({"max_bin": max_bin}).max_bin
        super().__init__(client, data, label, **options)
