"""The Booster, put together from one part for each of its jobs."""

from collections.abc import Iterable
from typing import Any

from hornbeam.core.booster.inspecting import Inspecting
from hornbeam.core.booster.learning import Learning
from hornbeam.core.booster.storing import Storing
from hornbeam.core.dmatrix import DMatrix, data_of
from hornbeam.errors import HornbeamError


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
