"""The Booster, put together from one part for each of its jobs."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from hornbeam.boosting.learner import Learner
from hornbeam.config import config_context
from hornbeam.core.booster.inspecting import Inspecting
from hornbeam.core.booster.learning import Learning, scores_of
from hornbeam.core.booster.storing import Storing
from hornbeam.core.dmatrix import DMatrix, data_of
from hornbeam.errors import HornbeamError
from hornbeam.model.model import Model
from hornbeam.model.objective_facts import link_of
from hornbeam.runtime import Array

__all__ = [
    "Booster",
    "base_score_of",
    "booster_from",
    "booster_of",
    "learner_of",
    "model_of",
    "scores_of",
    "verbosity_of",
]


class Booster(Learning, Inspecting, Storing):
    """A model with its training parameters.

    It starts as a copy of `model_file` (a path, a file's bytes or a Booster), or else empty, with the columns
    of the first DMatrix in `cache`. `params` are laid over those that the model was trained with.
    """

    def __init__(
        self, params: Any = None, cache: Iterable[DMatrix] | None = None, model_file: Any = None
    ) -> None:
        sets = [data_of(data) for data in cache or ()]
        self._start_from(model_file)
        if params is not None:
            self._merge_params(params)
        if sets:
            self._learner.init_from_data(sets[0])


def booster_of(model: Any) -> Booster:
    """A Booster itself, or a fitted estimator's."""
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if not isinstance(booster, Booster):
        kind = type(model)
        raise HornbeamError(f"A Hornbeam model is needed, not a {kind.__module__}.{kind.__name__}.")
    return booster


def booster_from(model: Model) -> Booster:
    """A Booster of this very model, not of a copy."""
    booster = Booster.__new__(Booster)
    booster._learner = Learner(model)
    return booster


def learner_of(booster: Booster) -> Learner:
    """What is behind a Booster. `load_model` replaces it, so ask once for all that must agree."""
    return booster._learner


def model_of(booster: Booster) -> Model:
    """A Booster's model, or an error if it is still empty."""
    return booster._model


def base_score_of(booster: Booster) -> Array:
    """The model's intercept, on the scale of the parameter `base_score`."""
    model = booster._model
    return link_of(model.params).to_base_score(model.intercept)


def verbosity_of(booster: Booster) -> AbstractContextManager[None]:
    """A context in which the library is silent, if the Booster's `verbosity` is 0."""
    return nullcontext() if booster._learner.model.params.verbosity else config_context(verbosity=0)
