"""A Booster's parameters, attributes and columns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hornbeam.boosting.learner import Learner
from hornbeam.core.categories import Categories
from hornbeam.core.pinning import on_one_model
from hornbeam.data.schema import checked_names, checked_types
from hornbeam.errors import HornbeamError
from hornbeam.model.model import Model
from hornbeam.params import read_params


def with_columns(model: Model) -> Model:
    """The model, unless it is still empty."""
    if not model.schema.columns:
        raise HornbeamError("This Booster is empty. Train it or load a model first.")
    return model


class State:
    _learner: Learner  # `load_model` replaces it, so a method reads it once, or runs `on_one_model`

    @property
    def _model(self) -> Model:
        """The model, for whatever needs it to have columns."""
        return with_columns(self._learner.model)

    @on_one_model
    def set_param(self, params: Any, value: Any = None) -> None:
        """Set one parameter by name, or several from a dict or a list of pairs. Metrics accumulate."""
        with self._learner.lock:
            old = self._learner.model.params
            new = read_params({params: value} if isinstance(params, str) else params, old)
            if new.eval_metric and new.eval_metric != old.eval_metric:
                new = replace(new, eval_metric=tuple(dict.fromkeys(old.eval_metric + new.eval_metric)))
            self._learner.set_params(new)

    def _merge_params(self, params: Any) -> None:
        self._learner.set_params(read_params(params, self._learner.model.params))

    def attr(self, key: str) -> str | None:
        return self._learner.model.attributes.get(key)

    def attributes(self) -> dict[str, str]:
        return self._learner.model.attributes.copy()

    def set_attr(self, **kwargs: Any) -> None:
        """Keep values as text, in the model and its files. None removes one."""
        attributes = self._learner.model.attributes
        for name, value in kwargs.items():
            if value is None:
                attributes.pop(name, None)
            else:
                attributes[name] = str(value)

    def _stopping_result(self, name: str) -> str:
        if (text := self.attr(name)) is None:
            raise AttributeError(f"{name} exists only after training with early stopping.")
        return text

    @property
    def best_iteration(self) -> int:
        return int(self._stopping_result("best_iteration"))

    @best_iteration.setter
    def best_iteration(self, iteration: int) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        return float(self._stopping_result("best_score"))

    @best_score.setter
    def best_score(self, score: float) -> None:
        self.set_attr(best_score=score)

    def num_boosted_rounds(self) -> int:
        return self._learner.model.forest.rounds

    def num_features(self) -> int:
        return self._model.schema.columns

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        return Categories(self._learner.model.schema)

    @property
    def feature_names(self) -> list[str] | None:
        names = self._learner.model.schema.names
        return None if names is None else list(names)

    @feature_names.setter
    @on_one_model
    def feature_names(self, names: Sequence[str] | None) -> None:
        schema = self._model.schema
        self._learner.set_schema(replace(schema, names=checked_names(names, schema.columns)))

    @property
    def feature_types(self) -> list[str] | None:
        types = self._learner.model.schema.types
        return None if types is None else list(types)

    @feature_types.setter
    @on_one_model
    def feature_types(self, types: Sequence[str] | None) -> None:
        schema = self._model.schema
        changed = replace(schema, types=checked_types(types, schema.columns))
        for column in set(changed.categorical).symmetric_difference(schema.categorical):
            raise HornbeamError(
                f"{schema.label(column)} cannot become, or cease to be, categorical in a model."
            )
        self._learner.set_schema(changed)
