"""The scikit-learn estimators, fitted on Dask collections."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, ClassVar, Self

import dask
import numpy as np
from distributed import Client

from hornbeam.callback import History
from hornbeam.core import Booster
from hornbeam.core.pinning import on_one_model
from hornbeam.dask.matrix import DaskDMatrix, Recoded, client_or_default, in_whole_rows, partitions_of
from hornbeam.dask.prediction import map_rows
from hornbeam.dask.training import Config, train
from hornbeam.data.targets import read_weights
from hornbeam.errors import HornbeamError
from hornbeam.runtime import Array, sums
from hornbeam.sklearn import XGBClassifier, XGBModel, XGBRanker, XGBRegressor, XGBRFClassifier, XGBRFRegressor
from hornbeam.sklearn.inputs import FitInput
from hornbeam.sklearn.settings import with_parameters
from hornbeam.training.class_labels import class_sums, class_weights, classes_of, codes_of, read_labels
from hornbeam.typing import ArrayLike, IterationRange, TableLike


class _OnCluster(XGBModel):
    """What moves an estimator's training to a Dask cluster.

    Parameters
    ----------
    coll_cfg : Config
        How long training persists when workers are lost or stall.
    n_estimators : int
        The number of boosting rounds, or of trees in a random forest. None means 100.
    early_stopping_rounds : int
        Stop boosting when the last metric of the last evaluation set has not improved for this many rounds,
        and keep the model of the best round. It needs an `eval_set`.

    Attributes
    ----------
    client : distributed.Client
        The client that is used: the one that was assigned, or else the current one.
    """

    _local_kind: ClassVar[type[XGBModel]]
    _client: Client | None = None

    coll_cfg: Config | None = None

    @property
    def client(self) -> Client:
        """The client that is used: the one that was assigned, or else the current one. It is not pickled."""
        return client_or_default(self._client)

    @client.setter
    def client(self, client: Client | None) -> None:
        self._client = client

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_client"}

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name != "client"]  # looking needs a cluster

    def _fit(self, rows: FitInput, evals: list[FitInput], *arguments: Any) -> Self:
        if self.early_stopping_rounds and not evals:
            raise HornbeamError("On Dask, early_stopping_rounds needs an eval_set.")
        if isinstance(self.n_estimators, str):
            raise HornbeamError(
                f"On Dask, n_estimators must be a number, not {self.n_estimators!r}. "
                "To choose it from the data, give eval_set and early_stopping_rounds."
            )
        return super()._fit(rows, evals, *arguments)

    def _new_matrix(self, X: TableLike, **fields: Any) -> Any:
        return DaskDMatrix(self.client, X, **fields)

    def _train(self, *arguments: Any, **options: Any) -> Booster:
        evals_result: History = options.pop("evals_result")
        try:
            result = train(self.client, *arguments, coll_cfg=self.coll_cfg, **options)
        except KeyboardInterrupt as interrupt:
            evals_result.update(getattr(interrupt, "history", {}))
            raise
        evals_result.update(result["history"])
        return result["booster"]

    @on_one_model
    def _local(self) -> Any:
        """An ordinary estimator with a copy of the model, and the settings that prediction reads."""
        local = self._local_kind(
            missing=self.missing, feature_types=self.feature_types, enable_categorical=self.enable_categorical
        )
        local._hold(self.get_booster().copy(), {})
        return local

    def _over_partitions(
        self, method: str, X: Any, base_margin: ArrayLike | None = None, **options: Any
    ) -> Any:
        function = partial(_call, method, options)
        if not dask.is_dask_collection(X):
            return function(self._local(), X, base_margin)
        return map_rows(
            self._client, function, self._local(), X, base_margin, as_array=method == "predict_proba"
        )

    def predict(
        self,
        X: TableLike,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: ArrayLike | None = None,
        iteration_range: IterationRange | None = None,
    ) -> Any:
        """Predict a value, a class or a ranking score for each row.

        Parameters
        ----------
        X : Dask array or frame, or a local table, of shape (rows, features)
            The features. A Dask collection gives a lazy result, and anything else is predicted at once.
        output_margin : bool, default=False
            Return the sum of the trees as it is, before the objective's link or the choice of a class.
        validate_features : bool, default=True
            Match columns by name. If False, they are taken by position.
        base_margin : array-like of shape (rows,) or (rows, outputs), optional
            Each row's margin before any tree, in place of the model's intercept.
        iteration_range : tuple of two ints, optional
            The first round to use, and one past the last. By default all, or up to the best round of early
            stopping.

        Returns
        -------
        Dask collection or array of shape (rows,) or (rows, outputs)
            The predictions, partitioned as `X` is.
        """
        options = {"validate_features": validate_features, "iteration_range": iteration_range}
        return self._over_partitions("predict", X, base_margin, output_margin=output_margin, **options)

    def apply(self, X: TableLike, iteration_range: IterationRange | None = None) -> Any:
        """Find the leaf that each row reaches in each tree.

        Parameters
        ----------
        X : Dask array or frame, or a local table, of shape (rows, features)
            The features. A Dask collection gives a lazy result, and anything else is predicted at once.
        iteration_range : tuple of two ints, optional
            The first round to use, and one past the last. By default all, or up to the best round of early
            stopping.

        Returns
        -------
        Dask collection or array of shape (rows, trees)
            The leaves' node numbers, as dumps show them. A single tree gives a vector.
        """
        return self._over_partitions("apply", X, iteration_range=iteration_range)

    def to_xgboost(self) -> Any:
        """Convert to XGBoost's estimator for one process: see `XGBModel.to_xgboost`.

        Returns
        -------
        xgboost.XGBModel
            A fitted estimator that predicts the same.
        """
        return self._local().to_xgboost()


def _call(
    method: str, options: dict[str, Any], estimator: Any, X: Any, base_margin: ArrayLike | None = None
) -> Any:
    """Call one of a local estimator's prediction methods on one partition."""
    if base_margin is not None:
        options = options | {"base_margin": base_margin}
    return getattr(estimator, method)(X, **options)


def _changed(
    change: Callable[[FitInput], FitInput], rows: FitInput, evals: list[FitInput]
) -> tuple[FitInput, list[FitInput]]:
    """Apply `change` to every set, once for those that are the training set."""
    changed = change(rows)
    return changed, [changed if each.is_same(rows) else change(each) for each in evals]


@with_parameters
class DaskXGBRegressor(_OnCluster, XGBRegressor):
    """`XGBRegressor` on a Dask cluster.

    `fit` takes Dask arrays or frames, and gives the model that one process would.

    Examples
    --------
    >>> import dask.array as da
    >>> from distributed import Client
    >>> from hornbeam.dask import DaskXGBRegressor
    >>> X = da.random.default_rng(0).normal(size=(400, 3), chunks=(200, 3))
    >>> with Client(processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"):
    ...     model = DaskXGBRegressor(n_estimators=5).fit(X, X[:, 0])
    ...     model.predict(X).compute().shape
    (400,)
    """

    _local_kind = XGBRegressor


@with_parameters
class DaskXGBClassifier(_OnCluster, XGBClassifier):
    """`XGBClassifier` on a Dask cluster.

    `fit` takes Dask arrays or frames, and gives the model that one process would.

    Examples
    --------
    >>> import dask.array as da
    >>> from distributed import Client
    >>> from hornbeam.dask import DaskXGBClassifier
    >>> X = da.random.default_rng(0).normal(size=(400, 3), chunks=(200, 3))
    >>> with Client(processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"):
    ...     model = DaskXGBClassifier(n_estimators=5).fit(X, X[:, 0] > 0)
    ...     model.predict_proba(X).compute().shape
    (400, 2)
    """

    _local_kind = XGBClassifier

    def _prepare(
        self, params: dict[str, Any], rows: FitInput, evals: list[FitInput], start: Booster | None
    ) -> tuple[Array | None, FitInput, list[FitInput]]:
        given = [rows.y] if rows.weight is None or self.class_weight is None else [rows.y, rows.weight]
        columns = [partitions_of(in_whole_rows("y or sample_weight", each, rows.X)) for each in given]
        tasks = [dask.delayed(_count_labels)(*parts) for parts in zip(*columns, strict=True)]
        found = [each for each in self.client.compute(tasks, sync=True) if len(each[0])]
        if not found:
            raise HornbeamError("The training data has no rows.")
        examples = np.concatenate([labels for labels, _, _ in found])
        classes = self._settle_classes(params, examples, sum(count for _, _, count in found), start)
        factors = None
        if self.class_weight is not None:
            codes = codes_of(examples, classes)
            parts = [each for _, totals, _ in found for each in totals]
            by_class = [[parts[at] for at in np.flatnonzero(codes == code)] for code in range(len(classes))]
            totals = np.array([reduce(sums.Sum.plus, each).value() if each else 0.0 for each in by_class])
            factors = class_weights(self.class_weight, classes, np.arange(len(classes)), totals)

        def coded(each: FitInput, factors: Array | None = None) -> FitInput:
            return replace(each, y=Recoded(each.y, partial(_code_labels, classes, factors)))

        unweighted, evals = _changed(coded, rows, evals)
        return classes, unweighted if factors is None else coded(rows, factors), evals

    def predict_proba(
        self,
        X: TableLike,
        validate_features: bool = True,
        base_margin: ArrayLike | None = None,
        iteration_range: IterationRange | None = None,
    ) -> Any:
        """Predict the probability of each class.

        Parameters
        ----------
        X : Dask array or frame, or a local table, of shape (rows, features)
            The features. A Dask collection gives a lazy result, and anything else is predicted at once.
        validate_features : bool, default=True
            Match columns by name. If False, they are taken by position.
        base_margin : array-like of shape (rows,) or (rows, outputs), optional
            Each row's margin before any tree, in place of the model's intercept.
        iteration_range : tuple of two ints, optional
            The first round to use, and one past the last. By default all, or up to the best round of early
            stopping.

        Returns
        -------
        Dask array or array of shape (rows, classes)
            A column for each of `classes_`, or with several labels a row, for each label.
        """
        options = {"validate_features": validate_features, "iteration_range": iteration_range}
        return self._over_partitions("predict_proba", X, base_margin, **options)


def _count_labels(y: Any, weight: Any = None) -> tuple[Array, list[sums.Sum], int]:
    """A partition's distinct labels, their weights, and its rows. Of several labels a row, one row's."""
    labels = read_labels(y)
    if labels.ndim == 2 or not len(labels):
        return labels[:1], [], len(labels)
    classes = classes_of(labels)
    row_weights = np.ones(len(labels)) if weight is None else read_weights("weight", weight)
    if len(row_weights) != len(labels):
        raise HornbeamError("y and sample_weight are not partitioned alike.")
    examples = classes.astype(labels.dtype)  # `classes_of` may choose another type for each partition
    return examples, class_sums(codes_of(labels, classes), row_weights, len(classes)), len(labels)


def _code_labels(classes: Array, factors: Array | None, fields: dict[str, Any]) -> dict[str, Any]:
    """A partition's fields, with labels as codes and the classes' `factors` multiplied into its weights."""
    codes = codes_of(read_labels(fields["label"]), classes)
    if factors is None:
        return fields | {"label": codes}
    row_weights = read_weights("weight", fields["weight"]) if "weight" in fields else 1.0
    return fields | {"label": codes, "weight": factors[codes] * row_weights}


@with_parameters
class DaskXGBRanker(_OnCluster, XGBRanker):
    """`XGBRanker` on a Dask cluster.

    Queries come from `qid` or a frame's column named "qid", never from `group`, and weights are given by row.

    Parameters
    ----------
    allow_group_split : bool
        Accepted only for compatibility with XGBoost. No query is ever split between workers.

    Examples
    --------
    >>> import dask.array as da
    >>> from distributed import Client
    >>> from hornbeam.dask import DaskXGBRanker
    >>> X = da.random.default_rng(0).normal(size=(400, 3), chunks=(200, 3))
    >>> qid = da.arange(400, chunks=200) // 10
    >>> with Client(processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"):
    ...     model = DaskXGBRanker(n_estimators=5).fit(X, X[:, 0] > 0, qid=qid)
    ...     model.predict(X).compute().shape
    (400,)
    """

    _local_kind = XGBRanker

    allow_group_split: bool = False

    def _prepare(
        self, params: dict[str, Any], rows: FitInput, evals: list[FitInput], start: Booster | None
    ) -> tuple[Array | None, FitInput, list[FitInput]]:
        return super()._prepare(params, *_changed(_with_qid_apart, rows, evals), start)

    def score(self, X: TableLike, y: ArrayLike) -> float:
        """Score the ranker in this process, by its last `eval_metric` or else its objective's own metric.

        Parameters
        ----------
        X : pandas.DataFrame
            The features, and the queries in a column named "qid". A Dask frame is refused.
        y : array-like of shape (rows,)
            Each row's relevance.

        Returns
        -------
        float
            The metric over all queries.
        """
        if dask.is_dask_collection(X):
            raise HornbeamError("To score a Dask frame, give it to fit in eval_set, or compute it first.")
        return float(self._local().set_params(eval_metric=self.eval_metric).score(X, y))


def _with_qid_apart(rows: FitInput) -> FitInput:
    """The set with a Dask frame's `qid` column taken out of its features."""
    if "qid" not in getattr(rows.X, "columns", ()):
        return rows
    if rows.qid is not None:
        raise HornbeamError("The queries were given twice: as an argument, and as a column named qid.")
    return replace(rows, X=rows.X.drop(columns="qid"), qid=rows.X["qid"])


@with_parameters
class DaskXGBRFRegressor(DaskXGBRegressor, XGBRFRegressor):
    """`XGBRFRegressor` on a Dask cluster.

    `fit` takes Dask arrays or frames, and gives the model that one process would.

    Examples
    --------
    >>> import dask.array as da
    >>> from distributed import Client
    >>> from hornbeam.dask import DaskXGBRFRegressor
    >>> X = da.random.default_rng(0).normal(size=(400, 3), chunks=(200, 3))
    >>> with Client(processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"):
    ...     model = DaskXGBRFRegressor(n_estimators=5).fit(X, X[:, 0])
    ...     model.predict(X).compute().shape
    (400,)
    """


@with_parameters
class DaskXGBRFClassifier(DaskXGBClassifier, XGBRFClassifier):
    """`XGBRFClassifier` on a Dask cluster.

    `fit` takes Dask arrays or frames, and gives the model that one process would.

    Examples
    --------
    >>> import dask.array as da
    >>> from distributed import Client
    >>> from hornbeam.dask import DaskXGBRFClassifier
    >>> X = da.random.default_rng(0).normal(size=(400, 3), chunks=(200, 3))
    >>> with Client(processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"):
    ...     model = DaskXGBRFClassifier(n_estimators=5).fit(X, X[:, 0] > 0)
    ...     model.predict(X).compute().shape
    (400,)
    """
