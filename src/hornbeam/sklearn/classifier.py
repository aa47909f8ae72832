"""Classification into any labels."""

from dataclasses import replace
from typing import Any

from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning

from hornbeam.core import Booster
from hornbeam.core.booster import model_of
from hornbeam.data.targets import read_targets
from hornbeam.errors import HornbeamError, warn
from hornbeam.model.classification import class_labels, class_probabilities, predicted_labels
from hornbeam.model.files.classifiers import classifier_obstacle
from hornbeam.model.model import Model
from hornbeam.model.objective_facts import facts_of
from hornbeam.params import read_params
from hornbeam.runtime import Array
from hornbeam.sklearn.estimator import XGBModel
from hornbeam.sklearn.inputs import Rows
from hornbeam.sklearn.settings import with_full_signature
from hornbeam.training.class_labels import (
    class_weights,
    classes_of,
    codes_of,
    read_labels,
    warn_of_doubtful_classes,
)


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
        classes = self._settle_classes(params, labels, len(labels), start)
        coded = replace(rows, y=codes_of(labels, classes))
        evals = [
            coded if each.is_same(rows) else replace(each, y=codes_of(read_labels(each.y), classes))
            for each in evals
        ]
        return classes, self._weighted(coded, classes), evals

    def _settle_classes(
        self, params: dict[str, Any], labels: Array, rows: int, start: Booster | None
    ) -> Array:
        """The classes of `rows` rows, each of whose labels is among `labels`. Fits `params` to them."""
        if start is None:
            classes = classes_of(labels)
            warn_of_doubtful_classes(classes, rows, "use XGBRegressor")
        else:
            classes = _continued_classes(start, labels)
        if len(classes) == 1:
            warn(f"The training data has only one class, so every prediction is {classes.tolist()[0]!r}.")
        objective = params["objective"]
        if len(classes) > 2 and facts_of(str(objective)).task != "multiclass":
            params["objective"] = "multi:softprob"
            if objective != self._default_objective and self.verbosity != 0:
                warn(f"The objective {objective} has no effect: {len(classes)} classes need multi:softprob.")
        if facts_of(str(params["objective"])).task == "multiclass":
            params["num_class"] = max(len(classes), 2)
        if params.get("xgboost_compatible") is not None:
            _check_compatible(classes, params)
        return classes

    def _weighted(self, rows: Rows, classes: Array) -> Rows:
        if self.class_weight is None:
            return rows
        weights = read_targets(len(rows.y), weight=rows.weight).weights
        factors = class_weights(self.class_weight, classes, rows.y, weights)
        return replace(rows, weight=factors if weights is None else factors * weights)

    def _predictions(self, model: Model, margins: Array, output_margin: bool) -> Array:
        if output_margin:
            return super()._predictions(model, margins, True)
        return predicted_labels(model, margins)

    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Array:
        """A column for each of `classes_`, or with several labels a row, for each label."""
        model, margins = self._margins(X, validate_features, base_margin, iteration_range)
        return class_probabilities(model, margins)

    @property
    def classes_(self) -> Array:
        return class_labels(model_of(self.get_booster()))

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _check_compatible(classes: Array, params: dict[str, Any]) -> None:
    task = read_params({name: params.get(name) for name in ("objective", "num_class", "xgboost_compatible")})
    if task.xgboost_compatible and (obstacle := classifier_obstacle(classes, task)):
        raise HornbeamError(f"xgboost_compatible=True cannot be met: {obstacle}")


def _continued_classes(start: Booster, labels: Array) -> Array:
    """The earlier model's classes, which may be more than these rows show."""
    classes, found = class_labels(model_of(start)), classes_of(labels)
    if model_of(start).classes is None and len(found) == len(classes):
        return found
    if not set(found.tolist()) <= set(classes.tolist()):
        raise HornbeamError(f"xgb_model has the classes {classes}, so it cannot go on to learn {found}.")
    return classes
