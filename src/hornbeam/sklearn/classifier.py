"""Classification into any labels."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning

from hornbeam.core import Booster
from hornbeam.data.targets import read_targets
from hornbeam.errors import HornbeamError, warn
from hornbeam.runtime import Array
from hornbeam.sklearn.estimator import XGBModel
from hornbeam.sklearn.inputs import Rows
from hornbeam.sklearn.labels import class_weights, classes_of, codes_of, read_labels
from hornbeam.sklearn.settings import with_full_signature


@with_full_signature
class XGBClassifier(ClassifierMixin, XGBModel):
    """Two classes, many classes, or several yes-or-no labels a row.

    `class_weight` is a dict from label to factor, or "balanced". It weighs the training rows only.
    """

    _kind = "classifier"
    _default_objective = "binary:logistic"

    def __init__(
        self, *, objective: Any = "binary:logistic", class_weight: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(objective=objective, **kwargs)
        self.class_weight = class_weight

    def _prepare(
        self, params: dict[str, Any], rows: Rows, evals: list[Rows], start: Booster | None
    ) -> tuple[Array | None, Rows, list[Rows]]:
        labels = read_labels(rows.y)
        if getattr(rows.y, "shape", ())[1:] == (1,):
            warn("A column-vector y was passed when a 1d array was expected.", DataConversionWarning)
        classes = classes_of(labels) if start is None else _continued_classes(start, labels)
        if len(classes) == 1:
            warn(f"The training data has only one class, so every prediction is {classes.tolist()[0]!r}.")
        if len(classes) > 2 and not str(params["objective"]).startswith("multi:"):
            params["objective"] = "multi:softprob"
        if str(params["objective"]).startswith("multi:"):
            params["num_class"] = max(len(classes), 2)
        coded = replace(rows, y=codes_of(labels, classes))
        evals = [
            coded if each.is_same(rows) else replace(each, y=codes_of(read_labels(each.y), classes))
            for each in evals
        ]
        return classes, self._weighted(coded, classes), evals

    def _weighted(self, rows: Rows, classes: Array) -> Rows:
        if self.class_weight is None:
            return rows
        weights = read_targets(len(rows.y), weight=rows.weight).weights
        factors = class_weights(self.class_weight, classes, rows.y, weights)
        return replace(rows, weight=factors if weights is None else factors * weights)

    def _predictions(self, margins: Array, output_margin: bool) -> Array:
        if output_margin:
            return super()._predictions(margins, True)
        booster = self._Booster
        params = booster._model.params
        if params.num_class > 1:
            codes: Array = margins.argmax(axis=1)
        else:
            above = margins > 0 if params.objective.startswith("binary:") else booster._chances(margins) > 0.5
            codes = above[:, 0] if above.shape[1] == 1 else above
        return _classes_of_model(booster).take(codes, mode="clip")  # a lone class has only the code 0

    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Array:
        """A column for each of `classes_`, or with several labels a row, for each label."""
        margins = self._margins(X, validate_features, base_margin, iteration_range)
        chances = self._Booster._chances(margins)
        if len(_classes_of_model(self._Booster)) == 1:
            return np.ones((len(chances), 1), np.float32)
        return np.concatenate((1 - chances, chances), axis=1) if chances.shape[1] == 1 else chances

    @property
    def classes_(self) -> Array:
        return _classes_of_model(self.get_booster())

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _classes_of_model(booster: Booster) -> Array:
    model = booster._model
    return np.arange(max(model.params.num_class, 2)) if model.classes is None else model.classes


def _continued_classes(start: Booster, labels: Array) -> Array:
    """The earlier model's classes, which may be more than these rows show."""
    classes, found = _classes_of_model(start), classes_of(labels)
    if start._model.classes is None and len(found) == len(classes):
        return found
    if not set(found.tolist()) <= set(classes.tolist()):
        raise HornbeamError(f"xgb_model has the classes {classes}, so it cannot go on to learn {found}.")
    return classes
