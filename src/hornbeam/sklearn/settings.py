"""The estimators' parameters, under scikit-learn's rules."""

import inspect
from typing import Any, Literal, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from hornbeam.model.files.extras import OF_THE_MACHINE
from hornbeam.params import FIELD_OF, Params, as_dict

Estimator = TypeVar("Estimator", bound=type)

_OF_THE_LABELS = ("num_class", "num_target")


class Settings(BaseEstimator):
    """None means the native default. Any other training parameter can be given by keyword too."""

    def __init__(
        self,
        *,
        max_depth: int | None = None,
        max_leaves: int | None = None,
        max_bin: int | None = None,
        grow_policy: str | None = None,
        learning_rate: float | None = None,
        n_estimators: int | Literal["auto"] | None = None,
        verbosity: int | None = None,
        objective: Any = None,
        booster: str | None = None,
        tree_method: str | None = None,
        n_jobs: int | None = None,
        gamma: float | None = None,
        min_child_weight: float | None = None,
        max_delta_step: float | None = None,
        subsample: float | None = None,
        sampling_method: str | None = None,
        colsample_bytree: float | None = None,
        colsample_bylevel: float | None = None,
        colsample_bynode: float | None = None,
        reg_alpha: float | None = None,
        reg_lambda: float | None = None,
        scale_pos_weight: float | None = None,
        base_score: Any = None,
        random_state: Any = None,
        missing: float = np.nan,
        num_parallel_tree: int | None = None,
        monotone_constraints: Any = None,
        interaction_constraints: Any = None,
        importance_type: str | None = None,
        device: str | None = None,
        validate_parameters: bool | None = None,
        enable_categorical: bool = True,
        feature_types: Any = None,
        feature_weights: Any = None,
        max_cat_to_onehot: int | None = None,
        max_cat_threshold: int | None = None,
        multi_strategy: str | None = None,
        eval_metric: Any = None,
        early_stopping_rounds: int | None = None,
        callbacks: list[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self.max_depth = max_depth
        self.max_leaves = max_leaves
        self.max_bin = max_bin
        self.grow_policy = grow_policy
        self.learning_rate = learning_rate
        self.n_estimators = n_estimators
        self.verbosity = verbosity
        self.objective = objective
        self.booster = booster
        self.tree_method = tree_method
        self.n_jobs = n_jobs
        self.gamma = gamma
        self.min_child_weight = min_child_weight
        self.max_delta_step = max_delta_step
        self.subsample = subsample
        self.sampling_method = sampling_method
        self.colsample_bytree = colsample_bytree
        self.colsample_bylevel = colsample_bylevel
        self.colsample_bynode = colsample_bynode
        self.reg_alpha = reg_alpha
        self.reg_lambda = reg_lambda
        self.scale_pos_weight = scale_pos_weight
        self.base_score = base_score
        self.random_state = random_state
        self.missing = missing
        self.num_parallel_tree = num_parallel_tree
        self.monotone_constraints = monotone_constraints
        self.interaction_constraints = interaction_constraints
        self.importance_type = importance_type
        self.device = device
        self.validate_parameters = validate_parameters
        self.enable_categorical = enable_categorical
        self.feature_types = feature_types
        self.feature_weights = feature_weights
        self.max_cat_to_onehot = max_cat_to_onehot
        self.max_cat_threshold = max_cat_threshold
        self.multi_strategy = multi_strategy
        self.eval_metric = eval_metric
        self.early_stopping_rounds = early_stopping_rounds
        self.callbacks = callbacks
        if kwargs:
            self.kwargs = kwargs

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return sorted(_keywords_of(cls))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(super().get_params(deep), **getattr(self, "kwargs", {}))

    def set_params(self, **params: Any) -> Self:
        known = _keywords_of(type(self))
        others = {name: value for name, value in params.items() if name.partition("__")[0] not in known}
        for name, value in others.items():
            if name in _keywords_of(Settings):  # a subclass's constructor may leave it out
                setattr(self, name, value)
            else:
                self.kwargs = getattr(self, "kwargs", {}) | {name: value}
        super().set_params(**{name: value for name, value in params.items() if name not in others})
        return self

    def get_xgb_params(self) -> dict[str, Any]:
        """The parameters as `train` takes them. A random generator gives one draw as the seed."""
        params = {name: getattr(self, name) for name in _SPELLING.values()}
        params |= {name: getattr(self, name) for name in _keywords_of(type(self)) if name in FIELD_OF}
        if isinstance(self.random_state, np.random.RandomState | np.random.Generator):
            params["random_state"] = int.from_bytes(self.random_state.bytes(4), "little")
        return params | getattr(self, "kwargs", {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle from XGBoost or from an earlier release lacks some parameters.
        keywords = (_keywords_of(Settings) | _keywords_of(type(self))).values()
        super().__setstate__(
            {each.name: each.default for each in keywords if each.default is not each.empty} | state
        )

    def _adopt(self, params: Params, keep_others: bool) -> None:
        """Take the training parameters of a loaded model."""
        saved = as_dict(params) | {"objective": params.objective}
        own = self.__dict__.pop("kwargs", {})
        if keep_others:
            self.set_params(**{name: value for name, value in own.items() if FIELD_OF.get(name) not in saved})
        else:
            self.__dict__.update(
                {name: None for field, name in _SPELLING.items() if field not in OF_THE_MACHINE}
            )
        saved = {
            field: value for field, value in saved.items() if field not in (*OF_THE_MACHINE, *_OF_THE_LABELS)
        }
        self.set_params(**by_estimator_names(saved))


def _keywords_of(estimator: type) -> dict[str, inspect.Parameter]:
    """What a constructor takes, with what it hands to its parents in `**kwargs`."""
    if "_keywords" not in vars(estimator):
        found: dict[str, inspect.Parameter] = {}
        for parent in estimator.__mro__[:-1]:
            if "__init__" in vars(parent):
                _, *own = inspect.signature(vars(parent)["__init__"]).parameters.values()
                named = [each for each in own if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
                found |= {each.name: each for each in named if each.name not in found}
                if all(each.kind is not each.VAR_KEYWORD for each in own):
                    break
        estimator._keywords = found  # type: ignore[attr-defined]
    keywords: dict[str, inspect.Parameter] = vars(estimator)["_keywords"]
    return keywords


_SPELLING = {FIELD_OF[name]: name for name in _keywords_of(Settings) if name in FIELD_OF}


def by_estimator_names(params: dict[str, Any]) -> dict[str, Any]:
    return {_SPELLING.get(field, field): value for field, value in params.items()}


def with_full_signature(estimator: Estimator) -> Estimator:
    """List the inherited parameters too, for `help`, and so that `repr` can leave out the defaults."""
    constructor = vars(estimator)["__init__"]
    signature = inspect.signature(constructor)
    first, *_, last = signature.parameters.values()
    constructor.__signature__ = signature.replace(parameters=[first, *_keywords_of(estimator).values(), last])
    return estimator
