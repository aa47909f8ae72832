"""Saving, loading, copying and slicing a Booster."""

import operator
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, Self

import hornbeam
from hornbeam.boosting.learner import Learner
from hornbeam.core.booster.state import State
from hornbeam.core.pinning import on_one_model
from hornbeam.core.xgboost_interop import check_for_tools, split_pickled, xgboost_booster
from hornbeam.errors import HornbeamError, warn
from hornbeam.model import files
from hornbeam.model.files import configuration
from hornbeam.model.files.extras import OF_THE_MACHINE
from hornbeam.model.model import Model
from hornbeam.objectives import OBJECTIVES
from hornbeam.params import as_dict, read_params
from hornbeam.typing import PathLike

PICKLE_VERSION = 1
OF_THE_TASK = ("objective", "num_class", "num_target", "base_score", "quantile_alpha", "expectile_alpha")


class Storing(State):
    def _start_from(self, source: Any) -> None:
        if isinstance(source, Storing):
            self._learner = Learner(source._copied_model())
        else:
            self._learner = Learner(None if source is None else _loaded(source))

    @on_one_model
    def _copied_model(self) -> Model:
        with self._learner.lock:
            return self._learner.model.copy()

    def _holding(self, model: Model) -> Self:
        booster = type(self).__new__(type(self))
        booster._learner = Learner(model)
        return booster

    @on_one_model
    def save_model(self, fname: PathLike) -> None:
        """Write JSON if the name ends in .json, and otherwise UBJSON.

        If XGBoost could predict otherwise from the file, it is made to refuse it, and a warning says why.
        """
        with self._learner.lock:
            files.save(self._model, fname)

    @on_one_model
    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        """The content of the file that `save_model` writes, as "ubj" or "json"."""
        with self._learner.lock:
            check_for_tools(self._model, "save_raw")
            return bytearray(files.to_bytes(self._model, raw_format))

    def load_model(self, fname: Any) -> None:
        """Take the model and its training parameters from a path or bytes.

        Settings given to a Booster that has no trees stay in force, unless they define the task.
        """
        before = self._learner.model
        kept = {
            name: value
            for name, value in as_dict(before.params).items()
            if name in OF_THE_MACHINE or not (before.forest.trees or name in OF_THE_TASK)
        }
        learner = Learner(_loaded(fname))
        learner.set_params(read_params(kept, learner.model.params))
        self._learner = learner

    @on_one_model
    def save_config(self) -> str:
        """The parameters, as JSON in XGBoost's shape."""
        return configuration.save_config(self._learner.model, self._learner.default_metric())

    @on_one_model
    def load_config(self, config: str) -> None:
        self._learner.set_params(configuration.load_config(config, self._learner.model.params))

    @on_one_model
    def to_xgboost(self) -> Any:
        """A real `xgboost.Booster` that predicts the same, or an error that says why there can be none."""
        with self._learner.lock:
            return xgboost_booster(self._model)

    def copy(self) -> Self:
        twin = self._holding(self._copied_model())
        vars(twin).update(self._own_attributes())
        return twin

    def _own_attributes(self) -> dict[str, Any]:
        """What a subclass or the user has put on this object."""
        return {name: value for name, value in vars(self).items() if name != "_learner"}

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, _: dict[int, Any]) -> Self:
        twin = _[id(self)] = self.copy()
        vars(twin).update(deepcopy(self._own_attributes(), _))
        return twin

    @on_one_model
    def __getitem__(self, val: Any) -> Self:
        """A Booster of one round, or of a slice of the rounds."""
        with self._learner.lock:
            return self._holding(self._model.take(_chosen_rounds(val, self.num_boosted_rounds())))

    @on_one_model
    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(self.num_boosted_rounds()))

    @on_one_model
    def __getstate__(self) -> dict[str, Any]:
        # A pickle holds a model file, which later releases read, and none of our own classes.
        model = self._copied_model()
        return self._own_attributes() | {
            "_hornbeam": {
                "pickle_version": PICKLE_VERSION,
                "release": hornbeam.__version__,
                "model": files.to_bytes(model) if model.schema.columns else None,
                "params": as_dict(model.params),
                "attributes": model.attributes,
            }
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        own = state.get("_hornbeam")
        if own is None:
            self._unpickle_xgboosts(state["handle"])
            return
        if own["pickle_version"] > PICKLE_VERSION:
            raise HornbeamError(
                f"This pickle is from Hornbeam {own['release']}, which is too new for {hornbeam.__version__}."
            )
        vars(self).update({name: value for name, value in state.items() if name != "_hornbeam"})
        self._start_from(own["model"])
        self._merge_params(own["params"])
        self.set_attr(**own["attributes"])

    def _unpickle_xgboosts(self, handle: bytearray) -> None:
        model, config = split_pickled(bytes(handle))
        self._start_from(model)
        try:
            self.load_config(config)
        except HornbeamError as error:
            warn(f"The pickled model is loaded without its training parameters. {error}")


def _loaded(source: Any) -> Model:
    if not isinstance(source, str | bytes | bytearray | memoryview) and not hasattr(source, "__fspath__"):
        raise TypeError(f"A model must be a path or a file's bytes, not a {type(source).__name__}.")
    model = files.load(source, OBJECTIVES)
    if model.params.process_type == "update":  # or else further training would discard rounds unasked
        model.params = read_params({"process_type": "default"}, model.params)
    return model


def _chosen_rounds(index: Any, rounds: int) -> range:
    if index is Ellipsis:
        return range(rounds)
    if isinstance(index, slice):
        chosen = range(index.start or 0, index.stop or rounds, 1 if index.step is None else index.step)
    else:
        chosen = range(operator.index(index), operator.index(index) + 1)
    if not (0 <= chosen.start < chosen.stop <= rounds and chosen.step > 0):
        raise IndexError(
            f"{index!r} does not choose among the {rounds} rounds of this model, counted from 0."
        )
    return chosen
