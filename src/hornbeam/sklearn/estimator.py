"""What all the estimators share, which is all that the regressor needs."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.exceptions import NotFittedError

import hornbeam
from hornbeam.callback import History, TrainingCallback
from hornbeam.core import Booster, DMatrix
from hornbeam.core.arguments import keywords_by_position
from hornbeam.core.booster import base_score_of, learner_of, model_of
from hornbeam.core.booster.predicting import finish, predict_margins
from hornbeam.core.dmatrix import dmatrix_view
from hornbeam.core.pinning import on_one_model, pinned
from hornbeam.core.xgboost_interop import real_xgboost, without_marker, xgboost_booster, xgboost_params
from hornbeam.data.readers.floats import read_marker
from hornbeam.data.readers.unseen_levels import collecting_unseen
from hornbeam.errors import HornbeamError
from hornbeam.model.files.classifiers import KIND_ATTRIBUTE, classifier_obstacle, kind_attribute
from hornbeam.model.model import Model
from hornbeam.params import read_params
from hornbeam.runtime import Array
from hornbeam.sklearn.functions import over_rows, split_metrics
from hornbeam.sklearn.inputs import Rows, check_width, evaluation_rows
from hornbeam.sklearn.settings import Settings, by_estimator_names, with_full_signature
from hornbeam.training.automatic import train_automatically
from hornbeam.training.holdout import hold_out

DEFAULT_ROUNDS = 100
MARKER_ATTRIBUTE = "estimator_missing"  # under xgboost_compatible, whose models have no marker of their own


class XGBModel(Settings):
    """The base of the estimators. docs/parameters.md describes the parameters."""

    _kind: ClassVar[str | None] = None
    _default_objective: ClassVar[str | None] = None
    _adapt_metric = staticmethod(over_rows)

    @keywords_by_position
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        verbose: bool | int | None = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train anew, or go on from `xgb_model`. After Ctrl-C the estimator holds the finished rounds."""
        evals = evaluation_rows(
            eval_set, sample_weight_eval_set=sample_weight_eval_set, base_margin_eval_set=base_margin_eval_set
        )
        return self._fit(Rows(X, y, sample_weight, base_margin), evals, verbose, xgb_model, feature_weights)

    def _fit(self, rows: Rows, evals: list[Rows], verbose: Any, xgb_model: Any, feature_weights: Any) -> Self:
        if any(each.y is None for each in (rows, *evals)):
            raise HornbeamError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if feature_weights is not None and self.feature_weights is not None:
            raise HornbeamError("feature_weights was given both to the constructor and to fit. Give one.")
        feature_weights = self.feature_weights if feature_weights is None else feature_weights
        start, automatic = _booster_of(xgb_model), self.n_estimators == "auto"
        if automatic and start is not None:
            raise HornbeamError("n_estimators='auto' trains anew. To go on from xgb_model, give a number.")
        params = self.get_xgb_params()
        obj = over_rows(params["objective"]) if callable(params["objective"]) else None
        if obj is not None or params["objective"] is None:
            params["objective"] = self._default_objective
        params["eval_metric"], metric = split_metrics(params["eval_metric"], self._adapt_metric)
        classes, rows, evals = self._prepare(params, rows, evals, start)
        dtrain = self._matrix(rows, self.feature_types, feature_weights)
        sets = [dtrain if each.is_same(rows) else self._matrix_to_score(each) for each in evals]
        holds_out = self.early_stopping_rounds and not sets and not automatic
        if holds_out:
            (dtrain, *sets), verbose = hold_out(dtrain, read_params(params)), False
        history: History = {}
        stamp, settings = _Stamp(self._kind, classes), None
        options: dict[str, Any] = {
            "evals": [(data, f"validation_{index}") for index, data in enumerate(sets)],
            "obj": obj,
            "early_stopping_rounds": self.early_stopping_rounds,
            "evals_result": history,
            "verbose_eval": verbose,
            "callbacks": [stamp, *(self.callbacks or ())],
            "custom_metric": metric,
        }
        try:
            if automatic:
                fit = train_automatically(params, dtrain, **options)
                booster, settings = fit.booster, fit.settings
            else:
                rounds = self.get_num_boosting_rounds()
                if self.n_estimators is None and start is not None and params.get("process_type") == "update":
                    rounds = start.num_boosted_rounds()  # or the later rounds would be lost
                with collecting_unseen() if holds_out else nullcontext():
                    booster = self._train(params, dtrain, rounds, xgb_model=start, **options)
        except KeyboardInterrupt as interrupt:
            if hasattr(interrupt, "booster") and interrupt.booster.num_boosted_rounds():
                self._hold(stamp.before_training(interrupt.booster), history)
            raise
        self._hold(booster, history, settings)
        return self

    def _train(self, *arguments: Any, **options: Any) -> Booster:
        # Looked up late, because experiment trackers replace this attribute.
        return hornbeam.sklearn.train(*arguments, **options)

    def get_num_boosting_rounds(self) -> int:
        """Under "auto", the rounds that `fit` chose."""
        rounds = self.n_estimators
        if not isinstance(rounds, str):
            return DEFAULT_ROUNDS if rounds is None else rounds
        if rounds != "auto":
            raise HornbeamError(f"n_estimators must be a whole number or 'auto', not {rounds!r}.")
        return self.get_booster().num_boosted_rounds()

    def _prepare(
        self, params: dict[str, Any], rows: Rows, evals: list[Rows], start: Booster | None
    ) -> tuple[Array | None, Rows, list[Rows]]:
        """Fit `params` and the sets to the task, and give its classes."""
        return None, rows, evals

    def _matrix(self, rows: Rows, feature_types: Any, feature_weights: Any) -> DMatrix:
        return dmatrix_view(
            rows.X,
            label=rows.y,
            weight=rows.weight,
            base_margin=rows.base_margin,
            group=rows.group,
            qid=rows.qid,
            missing=self.missing,
            feature_types=feature_types,
            feature_weights=feature_weights,
            enable_categorical=self.enable_categorical,
        )

    def _matrix_to_score(self, rows: Rows) -> DMatrix:
        return self._matrix(rows, self._types_of(rows.X), None)

    def _types_of(self, X: Any) -> Any:
        # The types are by position in training, and a frame's columns may come in any order.
        return None if self.feature_types is None or hasattr(X, "columns") else self.feature_types

    def _hold(self, booster: Booster, history: History, settings: dict[str, Any] | None = None) -> None:
        self._Booster = booster
        if settings is not None:
            self.chosen_params_ = settings
        else:
            self.__dict__.pop("chosen_params_", None)
        if history:
            self.evals_result_ = history
        else:
            self.__dict__.pop("evals_result_", None)

    @keywords_by_position
    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Array:
        """Predict with the rounds in `iteration_range`; by default all, or up to the best."""
        model, margins = self._margins(X, validate_features, base_margin, iteration_range)
        return self._predictions(model, margins, output_margin)

    def _predictions(self, model: Model, margins: Array, output_margin: bool) -> Array:
        return finish(model.params, margins, output_margin, False)

    def _margins(
        self, X: Any, validate_features: bool, base_margin: Any, iteration_range: Any
    ) -> tuple[Model, Array]:
        """The margins, with the model that gave them: another thread may have replaced it since."""
        booster = self.get_booster()
        missing = self.missing
        types = self._types_of(X)
        if booster is not self._Booster:  # the settings just read may be those of a newer model
            return pinned(self)._margins(X, validate_features, base_margin, iteration_range)
        predictor = learner_of(booster).predictor
        model = predictor.model
        rounds = _up_to_the_best(model, iteration_range)
        try:
            return model, predict_margins(
                predictor, X, rounds, missing, validate_features, base_margin, types
            )
        except HornbeamError:
            check_width(X, type(self).__name__, model.schema.columns)
            raise

    def _rounds(self, iteration_range: Any) -> Any:
        return _up_to_the_best(learner_of(self._Booster).model, iteration_range)

    @on_one_model
    def apply(self, X: Any, iteration_range: tuple[int, int] | None = None) -> Array:
        """The leaf that each row reaches in each tree."""
        booster = self.get_booster()
        data = self._matrix_to_score(Rows(X, None))
        return booster.predict(data, pred_leaf=True, iteration_range=self._rounds(iteration_range))

    def get_booster(self) -> Booster:
        try:
            return self._Booster
        except AttributeError:
            raise NotFittedError(f"This {type(self).__name__} needs `fit` or `load_model` first.") from None

    def set_params(self, **params: Any) -> Self:
        """Training parameters serve the next `fit`. `n_jobs` and `device` hold for prediction at once."""
        if "n_jobs" in params and self.__sklearn_is_fitted__():
            self._Booster.set_param("nthread", params["n_jobs"] or 0)
        if "device" in params and self.__sklearn_is_fitted__():
            self._Booster.set_param("device", params["device"] or "cpu")
        return super().set_params(**params)

    @on_one_model
    def save_model(self, fname: Any) -> None:
        """Write the model, with its labels and missing marker: see `Booster.save_model`."""
        booster = self.get_booster().copy()
        marker = read_marker(self.missing)
        if model_of(booster).params.xgboost_compatible:
            booster.set_attr(**{MARKER_ATTRIBUTE: None if np.isnan(marker) else marker})
        elif not np.isnan(marker):  # XGBoost's files leave it to the estimator
            model_of(booster).schema = replace(model_of(booster).schema, missing=marker)
        booster.save_model(fname)

    def load_model(self, fname: Any) -> None:
        """Take the model, its labels, its missing marker and its training parameters from a file or bytes.

        Where the file is silent, an estimator that held no model keeps its own settings.
        """
        booster = Booster({"nthread": self.n_jobs, "device": self.device}, model_file=fname)
        kind = _kind_of(booster)
        if None not in (kind, self._kind) and kind != self._kind:
            raise TypeError(f"The file holds a {kind}, which {type(self).__name__} cannot load.")
        # The settings change together with the model, so that no other thread sees one without the other.
        successor = pinned(self)
        successor._take_over(booster)
        self.__dict__ = successor.__dict__

    def _take_over(self, booster: Booster) -> None:
        """Hold a loaded model, with the settings that it brings."""
        model = model_of(booster)
        fitted = self.__sklearn_is_fitted__()
        self._adopt(model.params, keep_others=not fitted)
        marker = _marker_of(booster)
        if not np.isnan(marker) or (fitted and self.missing == _marker_of(self._Booster)):
            self.missing = marker
        self._hold(booster, {})

    @on_one_model
    def to_xgboost(self) -> Any:
        """XGBoost's estimator of the same name that predicts the same, or an error that says why not."""
        model = model_of(self.get_booster())
        if self._kind == "classifier" and (obstacle := classifier_obstacle(model.classes, model.params)):
            raise HornbeamError(
                f"XGBoost cannot hold this classifier: {obstacle} Or hand over get_booster().to_xgboost()."
            )
        # The marker passes from the model to XGBoost's estimator.
        marker = model.schema.missing if np.isnan(read_marker(self.missing)) else self.missing
        booster = xgboost_booster(without_marker(model, marker))
        xgboost = real_xgboost()
        name = next(parent.__name__ for parent in type(self).__mro__ if hasattr(xgboost, parent.__name__))
        twin = getattr(xgboost, name)(missing=marker, n_jobs=self.n_jobs)
        twin.load_model(booster.save_raw())
        params = by_estimator_names(xgboost_params(model_of(self._Booster)))
        rounds = self._Booster.num_boosted_rounds()  # exporters divide the trees by n_estimators
        as_asked = self.n_estimators != "auto" and rounds == self.get_num_boosting_rounds()
        params["n_estimators"] = self.n_estimators if as_asked else rounds
        return twin.set_params(**params, importance_type=self.importance_type)

    @on_one_model
    def evals_result(self) -> History:
        if not hasattr(self, "evals_result_"):
            raise HornbeamError("There are no evaluation results, because `fit` was given no eval_set.")
        return self.evals_result_

    @property
    def n_features_in_(self) -> int:
        return self.get_booster().num_features()

    @property
    def feature_names_in_(self) -> Array:
        names = self.get_booster().feature_names
        if names is None:
            raise AttributeError("feature_names_in_ exists only when the training data had column names.")
        return np.array(names, object)

    @property
    def best_score(self) -> float:
        return self.get_booster().best_score

    @property
    def best_iteration(self) -> int:
        return self.get_booster().best_iteration

    @property
    @on_one_model
    def feature_importances_(self) -> Array:
        """Each feature's share of `importance_type`, by default the mean gain of its splits."""
        booster = self.get_booster()
        scores = booster.get_score(importance_type=self.importance_type or "gain")
        names = booster.feature_names or [f"f{column}" for column in range(booster.num_features())]
        values = np.array([scores.get(name, 0.0) for name in names], np.float64)
        shares: Array = values / (values.sum() or 1)
        return shares.astype(np.float32)

    @property
    def intercept_(self) -> Array:
        return base_score_of(self.get_booster())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_Booster")

    def _more_tags(self) -> dict[str, Any]:
        """What scikit-learn before 1.6 reads in place of `__sklearn_tags__`."""
        kinds = ["2darray", "sparse", *(["string"] if self.enable_categorical else [])]
        return {
            "allow_nan": True,
            "requires_y": True,
            "X_types": kinds,
            "multioutput": self._kind == "regressor",
            "multilabel": self._kind == "classifier",
        }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.string = self.enable_categorical
        tags.target_tags.required = True
        return tags


@with_full_signature
class XGBRegressor(RegressorMixin, XGBModel):
    """Regression on one target or several. Predictions are float64."""

    _kind = "regressor"
    _default_objective = "reg:squarederror"

    def __init__(self, *, objective: Any = "reg:squarederror", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def _predictions(self, model: Model, margins: Array, output_margin: bool) -> Array:
        return finish(model.params, margins, output_margin, False, np.float64)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class _Stamp(TrainingCallback):
    """Gives the model its kind and classes before the first round, so that checkpoints have them too."""

    def __init__(self, kind: str | None, classes: Array | None) -> None:
        self._kind, self._classes = kind, classes

    def before_training(self, model: Booster) -> Booster:
        model.set_attr(**{KIND_ATTRIBUTE: self._kind and kind_attribute(self._kind)})
        model_of(model).classes = self._classes
        return model


def _up_to_the_best(model: Model, iteration_range: Any) -> Any:
    """The range of rounds, which unless it has an end stops at the best round of early stopping."""
    end = model.rounds_to_best
    if end is None or (iteration_range is not None and iteration_range[1] != 0):
        return iteration_range
    return 0 if iteration_range is None else iteration_range[0], end


def _kind_of(booster: Booster) -> str | None:
    try:
        return json.loads(booster.attr(KIND_ATTRIBUTE) or "{}").get("_estimator_type")
    except (ValueError, AttributeError, RecursionError):
        raise HornbeamError(f"The model's {KIND_ATTRIBUTE} attribute is damaged.") from None


def _marker_of(booster: Booster) -> float:
    """The missing marker of the estimator that saved the model, or else the model's own."""
    text = booster.attr(MARKER_ATTRIBUTE)
    try:
        return model_of(booster).schema.missing if text is None else float(text)
    except ValueError:
        raise HornbeamError(f"The model's {MARKER_ATTRIBUTE} attribute is damaged.") from None


def _booster_of(xgb_model: Any) -> Booster | None:
    if isinstance(xgb_model, XGBModel):
        return xgb_model.get_booster()
    return xgb_model if xgb_model is None or isinstance(xgb_model, Booster) else Booster(model_file=xgb_model)
