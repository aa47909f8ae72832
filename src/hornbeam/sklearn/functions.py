"""Objectives and metrics written as scikit-learn's `f(y_true, y_pred)`, adapted for `train`."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.core import DMatrix
from hornbeam.core.dmatrix import data_of
from hornbeam.errors import HornbeamError
from hornbeam.runtime import Array

UserFunction = Callable[..., Any]


def name_of(function: UserFunction) -> str:
    if isinstance(function, functools.partial):
        return name_of(function.func)
    return getattr(function, "__name__", type(function).__name__)


def over_rows(function: UserFunction) -> Callable[[Array, DMatrix], Any]:
    """Adapt `function` to be called on a set's labels and predictions, and its row weights if it has any."""
    parameters = inspect.signature(function).parameters.values()
    takes_weights = any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters)

    def call(predictions: Array, data: DMatrix) -> Any:
        if data_of(data).targets.weights is None:
            return function(data.get_label(), predictions)
        if not takes_weights:
            raise HornbeamError(f"The rows have weights, but {name_of(function)} takes no sample_weight.")
        return function(data.get_label(), predictions, sample_weight=data.get_weight())

    return call


def over_queries(function: UserFunction) -> Callable[[Array, DMatrix], float]:
    """The mean of `function` over queries, each counting by its size, as in XGBoost, times its weight.

    A query of one row scores 1. One whose score is undefined, such as an AUC without positives, is left out.
    """

    def call(predictions: Array, data: DMatrix) -> float:
        targets = data_of(data).targets
        labels = data.get_label()
        if targets.query_starts is None or targets.query_rows is None:
            raise HornbeamError(f"{name_of(function)} needs queries. Give eval_qid or eval_group.")
        queries = np.split(targets.query_rows, targets.query_starts[1:-1])
        scores = np.array([_score_query(function, labels[rows], predictions[rows]) for rows in queries])
        weights = np.diff(targets.query_starts) * (1.0 if targets.weights is None else targets.weights)
        counted = ~np.isnan(scores) & (weights > 0)
        if not counted.any():
            return math.nan
        return float(np.average(scores[counted], weights=weights[counted]))

    return call


def _score_query(function: UserFunction, labels: Array, predictions: Array) -> float:
    if len(labels) == 1:
        return 1.0
    try:
        return float(function(labels, predictions))
    except ValueError as refusal:
        # `ndcg_score` and its kin refuse vectors: they take a matrix with a row for each query.
        try:
            return float(function(labels[None], predictions[None]))
        except ValueError:
            raise refusal from None


def split_metrics(
    eval_metric: Any, adapt: Callable[[UserFunction], UserFunction]
) -> tuple[list[Any] | None, UserFunction | None]:
    """The built-in metrics' names, and one custom metric that stands for all the functions."""
    metrics = list(eval_metric) if isinstance(eval_metric, list | tuple) else [eval_metric]
    names = [metric for metric in metrics if metric is not None and not callable(metric)]
    functions = [(name_of(metric), adapt(metric)) for metric in metrics if callable(metric)]

    def custom_metric(predictions: Array, data: DMatrix) -> list[tuple[str, float]]:
        return [(name, function(predictions, data)) for name, function in functions]

    return names or None, custom_metric if functions else None
