"""Lazy predictions, a task for each partition."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import dask
import dask.array
import numpy as np
from distributed import Client, Future

from hornbeam.config import config_context
from hornbeam.core import Booster
from hornbeam.core.arguments import keywords_by_position
from hornbeam.core.booster import booster_of
from hornbeam.core.categories import table_options
from hornbeam.core.dmatrix import dmatrix_view
from hornbeam.dask.matrix import (
    DaskDMatrix,
    client_or_default,
    in_whole_rows,
    partitions_of,
    sample_of,
)
from hornbeam.dask.training import TrainReturnT
from hornbeam.dask.unseen_levels import reporting_to
from hornbeam.distributed.partitions import Piece
from hornbeam.runtime import Array
from hornbeam.typing import ArrayLike, IterationRange, TableLike

if TYPE_CHECKING:
    from hornbeam.sklearn import XGBModel

Predict = Callable[..., Array]  # (model, data, base_margin=)
ModelLike: TypeAlias = Union[Booster, TrainReturnT, Future, "XGBModel"]


@keywords_by_position
def predict(
    client: Client | None,
    model: ModelLike,
    data: DaskDMatrix | TableLike,
    *,
    output_margin: bool = False,
    missing: float = math.nan,
    pred_leaf: bool = False,
    pred_contribs: bool = False,
    approx_contribs: bool = False,
    pred_interactions: bool = False,
    validate_features: bool = True,
    iteration_range: IterationRange = (0, 0),
    strict_shape: bool = False,
) -> Any:
    """Predict lazily, with a task for each partition.

    Parameters
    ----------
    client : distributed.Client or None
        None stands for the current client.
    model : Booster, fitted estimator, the result of `train`, or a future of one
        It is copied, so later changes to it do not alter the predictions.
    data : DaskDMatrix, Dask array or Dask frame
        The rows to predict.
    missing : float, default NaN
        A value that stands for a missing one. A DaskDMatrix has its own.
    output_margin, pred_leaf, pred_contribs, approx_contribs, pred_interactions : bool
        What to give in place of predictions, as for `Booster.predict`.
    validate_features, iteration_range, strict_shape
        As for `Booster.predict`.

    Returns
    -------
    Dask array, series or frame
        A frame gives a series or frame with its index, unless the result has more than two axes.
    """
    client = client_or_default(client)
    options = data._spec.options if isinstance(data, DaskDMatrix) else table_options(missing)
    request = {
        "output_margin": output_margin,
        "pred_leaf": pred_leaf,
        "pred_contribs": pred_contribs,
        "approx_contribs": approx_contribs,
        "pred_interactions": pred_interactions,
        "validate_features": validate_features,
        "iteration_range": iteration_range,
        "strict_shape": strict_shape,
    }
    function = partial(_through_matrix, options, request)
    booster = _booster_of(model)
    if not isinstance(data, DaskDMatrix):
        return map_rows(client, function, booster, data)
    sample = function(booster, data._sample)
    node = dask.delayed(booster, traverse=False)
    task = dask.delayed(partial(_on_partition, reporting_to(client, function)))
    parts = [task(node, each) for each in data._partitions]
    return _stacked(parts, np.diff(data._spec.starts).tolist(), sample)


@keywords_by_position
def inplace_predict(
    client: Client | None,
    model: ModelLike,
    data: TableLike,
    *,
    iteration_range: IterationRange = (0, 0),
    predict_type: str = "value",
    missing: float = math.nan,
    validate_features: bool = True,
    base_margin: ArrayLike | None = None,
    strict_shape: bool = False,
) -> Any:
    """Predict lazily and straight from the partitions, as `Booster.inplace_predict` does.

    Parameters
    ----------
    client : distributed.Client or None
        None stands for the current client.
    model : Booster, fitted estimator, the result of `train`, or a future of one
        It is copied, so later changes to it do not alter the predictions.
    data : Dask array or frame of shape (rows, features)
        The rows to predict.
    base_margin : Dask array, series or frame, optional
        Margins that take the place of the model's intercept, partitioned as the rows are.
    iteration_range, predict_type, missing, validate_features, strict_shape
        As for `Booster.inplace_predict`.

    Returns
    -------
    Dask array, series or frame
        A frame gives a series or frame with its index.
    """
    client = client_or_default(client)
    function = partial(
        _in_place,
        iteration_range=iteration_range,
        predict_type=predict_type,
        missing=missing,
        validate_features=validate_features,
        strict_shape=strict_shape,
    )
    return map_rows(client, function, _booster_of(model), data, base_margin)


def map_rows(
    client: Client | None,
    function: Predict,
    model: Any,
    data: Any,
    base_margin: Any = None,
    as_array: bool = False,
) -> Any:
    """`function(model, partition)` for each partition, as a lazy collection of the data's kind."""
    data = in_whole_rows("data", data)
    # Trying no rows gives the result's form, and refuses a bad request before anything is computed.
    sample = function(model, sample_of(data))
    node = dask.delayed(model, traverse=False)
    function = reporting_to(client, function)
    inputs = [data] if base_margin is None else [data, in_whole_rows("base_margin", base_margin, data)]
    is_array = isinstance(data, dask.array.Array)
    if is_array or as_array or sample.ndim > 2:
        task = dask.delayed(partial(_on_rows, function))
        parts = [task(node, *each) for each in zip(*map(partitions_of, inputs), strict=True)]
        return _stacked(parts, data.chunks[0] if is_array else [math.nan] * len(parts), sample)
    from dask import dataframe

    frames = [
        dataframe.from_dask_array(each) if isinstance(each, dask.array.Array) else each for each in inputs
    ]
    return dataframe.map_partitions(
        partial(_on_frame, function),
        *frames,
        node,
        meta=_labelled(sample, sample_of(data).index),
        align_dataframes=False,
        enforce_metadata=False,
        transform_divisions=False,
    )


def _booster_of(model: ModelLike) -> Booster:
    """A copy of the model's Booster, since the result is computed later."""
    model = model.result() if isinstance(model, Future) else model
    return booster_of(model["booster"] if isinstance(model, dict) else model).copy()


def _stacked(parts: list[Any], lengths: Any, sample: Array) -> Any:
    blocks = [
        dask.array.from_delayed(part, (length, *sample.shape[1:]), meta=sample)
        for part, length in zip(parts, lengths, strict=True)
    ]
    return dask.array.concatenate(blocks)


def _through_matrix(
    options: dict[str, Any], request: dict[str, Any], booster: Booster, data: Any, base_margin: Any = None
) -> Array:
    types, categorical = options["feature_types"], options["enable_categorical"]
    matrix = dmatrix_view(data, options["missing"], types, categorical, base_margin=base_margin)
    matrix.set_info(feature_names=options["feature_names"])
    return booster.predict(matrix, **request)


def _in_place(booster: Booster, data: Any, **request: Any) -> Array:
    return booster.inplace_predict(data, **request)


def _on_rows(function: Predict, model: Any, data: Any, base_margin: Any = None) -> Array:
    with config_context(nthread=1):  # Dask runs a task on each of the worker's threads
        return function(model, data, base_margin=base_margin)


def _on_partition(function: Predict, model: Any, partition: list[Piece]) -> Array:
    return _on_rows(function, model, partition[0]["data"], partition[0].get("base_margin"))


def _on_frame(function: Predict, *arguments: Any) -> Any:
    *inputs, model = arguments
    return _labelled(_on_rows(function, model, *inputs), inputs[0].index)


def _labelled(values: Array, index: Any) -> Any:
    import pandas

    if values.ndim == 1:
        return pandas.Series(values, index, name="prediction")
    return pandas.DataFrame(values, index)
