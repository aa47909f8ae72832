"""The scikit-learn estimators, fitted on Dask collections."""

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
from hornbeam.sklearn.inputs import Rows
from hornbeam.sklearn.settings import with_full_signature
from hornbeam.training.class_labels import class_sums, class_weights, classes_of, codes_of, read_labels


class _OnCluster(XGBModel):
    """Dask collections give lazy predictions, and anything else is predicted at once."""

    _local_kind: ClassVar[type[XGBModel]]
    _client: Client | None = None

    def __init__(self, *, coll_cfg: Config | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.coll_cfg = coll_cfg

    @property
    def client(self) -> Client:
        return client_or_default(self._client)

    @client.setter
    def client(self, client: Client | None) -> None:
        self._client = client

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_client"}

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name != "client"]  # looking needs a cluster

    def _fit(self, rows: Rows, evals: list[Rows], *arguments: Any) -> Self:
        if self.early_stopping_rounds and not evals:
            raise HornbeamError("On Dask, early_stopping_rounds needs an eval_set.")
        if isinstance(self.n_estimators, str):
            raise HornbeamError(
                f"On Dask, n_estimators must be a number, not {self.n_estimators!r}. "
                "To choose it from the data, give eval_set and early_stopping_rounds."
            )
        return super()._fit(rows, evals, *arguments)

    def _matrix(self, rows: Rows, feature_types: Any, feature_weights: Any) -> Any:
        return DaskDMatrix(
            self.client,
            rows.X,
            rows.y,
            weight=rows.weight,
            base_margin=rows.base_margin,
            group=rows.group,
            qid=rows.qid,
            missing=self.missing,
            feature_types=feature_types,
            feature_weights=feature_weights,
            enable_categorical=self.enable_categorical,
        )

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

    def _over_partitions(self, method: str, X: Any, base_margin: Any = None, **options: Any) -> Any:
        function = partial(_call, method, options)
        if not dask.is_dask_collection(X):
            return function(self._local(), X, base_margin)
        return map_rows(
            self._client, function, self._local(), X, base_margin, as_array=method == "predict_proba"
        )

    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Any:
        options = {"validate_features": validate_features, "iteration_range": iteration_range}
        return self._over_partitions("predict", X, base_margin, output_margin=output_margin, **options)

    def apply(self, X: Any, iteration_range: tuple[int, int] | None = None) -> Any:
        return self._over_partitions("apply", X, iteration_range=iteration_range)

    def to_xgboost(self) -> Any:
        return self._local().to_xgboost()


def _call(method: str, options: dict[str, Any], estimator: Any, X: Any, base_margin: Any = None) -> Any:
    return getattr(estimator, method)(
        X, **options, **{} if base_margin is None else {"base_margin": base_margin}
    )


def _changed(change: Callable[[Rows], Rows], rows: Rows, evals: list[Rows]) -> tuple[Rows, list[Rows]]:
    changed = change(rows)
    return changed, [changed if each.is_same(rows) else change(each) for each in evals]


@with_full_signature
class DaskXGBRegressor(_OnCluster, XGBRegressor):
    """XGBRegressor on a cluster."""

    _local_kind = XGBRegressor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)


@with_full_signature
class DaskXGBClassifier(_OnCluster, XGBClassifier):
    """XGBClassifier on a cluster."""

    _local_kind = XGBClassifier

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    def _prepare(
        self, params: dict[str, Any], rows: Rows, evals: list[Rows], start: Booster | None
    ) -> tuple[Array | None, Rows, list[Rows]]:
        given = [rows.y] if rows.weight is None or self.class_weight is None else [rows.y, rows.weight]
        columns = [partitions_of(in_whole_rows("y or sample_weight", each, rows.X)) for each in given]
        tasks = [dask.delayed(_census)(*parts) for parts in zip(*columns, strict=True)]
        found = [each for each in self.client.compute(tasks, sync=True) if len(each[0])]
        if not found:
            raise HornbeamError("The training data has no rows.")
        examples = np.concatenate([labels for labels, _, _ in found])
        classes = self._settle_classes(params, examples, sum(count for _, _, count in found), start)
        factors = None
        if self.class_weight is not None:
            codes, parts = codes_of(examples, classes), [each for _, totals, _ in found for each in totals]
            by_class = [[parts[at] for at in np.flatnonzero(codes == code)] for code in range(len(classes))]
            totals = np.array([reduce(sums.Sum.plus, each).value() if each else 0.0 for each in by_class])
            factors = class_weights(self.class_weight, classes, np.arange(len(classes)), totals)

        def coded(each: Rows, factors: Array | None = None) -> Rows:
            return replace(each, y=Recoded(each.y, partial(_code_labels, classes, factors)))

        unweighted, evals = _changed(coded, rows, evals)
        return classes, unweighted if factors is None else coded(rows, factors), evals

    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Any:
        return self._over_partitions(
            "predict_proba",
            X,
            base_margin,
            validate_features=validate_features,
            iteration_range=iteration_range,
        )


def _census(y: Any, weight: Any = None) -> tuple[Array, list[sums.Sum], int]:
    """A partition's distinct labels, their weights, and its rows. Of several labels a row, one row's."""
    labels = read_labels(y)
    if labels.ndim == 2 or not len(labels):
        return labels[:1], [], len(labels)
    classes = classes_of(labels)
    weights = np.ones(len(labels)) if weight is None else read_weights("weight", weight)
    if len(weights) != len(labels):
        raise HornbeamError("y and sample_weight are not partitioned alike.")
    examples = classes.astype(labels.dtype)  # `classes_of` may choose another type for each partition
    return examples, class_sums(codes_of(labels, classes), weights, len(classes)), len(labels)


def _code_labels(classes: Array, factors: Array | None, fields: dict[str, Any]) -> dict[str, Any]:
    codes = codes_of(read_labels(fields["label"]), classes)
    if factors is None:
        return fields | {"label": codes}
    weights = read_weights("weight", fields["weight"]) if "weight" in fields else 1.0
    return fields | {"label": codes, "weight": factors[codes] * weights}


@with_full_signature
class DaskXGBRanker(_OnCluster, XGBRanker):
    """XGBRanker on a cluster. No query is ever split, whatever `allow_group_split` allows."""

    _local_kind = XGBRanker

    def __init__(self, *, allow_group_split: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.allow_group_split = allow_group_split

    def _prepare(
        self, params: dict[str, Any], rows: Rows, evals: list[Rows], start: Booster | None
    ) -> tuple[Array | None, Rows, list[Rows]]:
        return super()._prepare(params, *_changed(_with_qid_apart, rows, evals), start)

    def score(self, X: Any, y: Any) -> float:
        """The last evaluation metric, on a pandas frame that has a `qid` column."""
        if dask.is_dask_collection(X):
            raise HornbeamError("To score a Dask frame, give it to fit in eval_set, or compute it first.")
        return float(self._local().set_params(eval_metric=self.eval_metric).score(X, y))


def _with_qid_apart(rows: Rows) -> Rows:
    if "qid" not in getattr(rows.X, "columns", ()):
        return rows
    if rows.qid is not None:
        raise HornbeamError("The queries were given twice: as an argument, and as a column named qid.")
    return replace(rows, X=rows.X.drop(columns="qid"), qid=rows.X["qid"])


@with_full_signature
class DaskXGBRFRegressor(DaskXGBRegressor, XGBRFRegressor):
    """XGBRFRegressor on a cluster."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)


@with_full_signature
class DaskXGBRFClassifier(DaskXGBClassifier, XGBRFClassifier):
    """XGBRFClassifier on a cluster."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
