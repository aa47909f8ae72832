"""A model, and what training and evaluation have derived from it."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from hornbeam.boosting import compatibility
from hornbeam.boosting.custom import Derivatives
from hornbeam.boosting.ineffective import warn_of_ineffective
from hornbeam.boosting.margins import RunningMargins, running_margins
from hornbeam.boosting.samples import Samples
from hornbeam.boosting.start import check_outputs, count_outputs
from hornbeam.boosting.unseen import warn_of_unseen_levels
from hornbeam.config import requested_threads
from hornbeam.data.matching import extend_schema
from hornbeam.data.schema import Schema
from hornbeam.data.text import check_text_columns
from hornbeam.errors import HornbeamError, suggestion, warn
from hornbeam.metrics import make_metric, read_metric_name
from hornbeam.model.files.task import float32_intercept
from hornbeam.model.forest import Forest
from hornbeam.model.model import SHIFT, STOPPING_ATTRIBUTES, Model
from hornbeam.model.predict import Predictor
from hornbeam.objectives import OBJECTIVES, Objective, make_objective
from hornbeam.objectives.base import given_intercept
from hornbeam.params import Params
from hornbeam.runtime import Array
from hornbeam.runtime.cpus import thread_count
from hornbeam.runtime.team import Team

if TYPE_CHECKING:
    from hornbeam.boosting.session import Session


@dataclass
class Binding:
    """What is kept about one set between rounds."""

    samples: Samples  # an equal, since the set itself is the weak key to this
    team: Team
    margins: RunningMargins
    session: "Session | None" = None
    measures: list[tuple[str, Callable[[], float]]] | None = None


class Checkpoint(NamedTuple):
    """A model at one round. It costs nothing, because a forest in training only grows or is replaced."""

    forest: Forest
    rounds: int
    objective_state: dict[str, Array]


class Learner:
    """Threads take turns at training and evaluating, and may predict at any time. No set is kept alive."""

    def __init__(self, model: Model | None = None) -> None:
        self.model = model or Model(Schema(0), Params(), np.zeros(1))
        self.predictor = Predictor(self.model)
        self.new_settings: set[str] = set()  # set by the user, and not yet checked for whether they can act
        self._revisited: Forest | None = None
        self._start_afresh()
        _LEARNERS.add(self)

    def _start_afresh(self) -> None:
        self.lock = threading.RLock()
        self._bindings: WeakKeyDictionary[Samples, Binding] = WeakKeyDictionary()
        self._team: Team | None = None

    def release(self) -> None:
        """Let go of every buffer and thread."""
        with self.lock:
            self._bindings.clear()
            if self._team is not None:
                self._team.dismiss()
            self._team = None

    def meet(self, samples: Samples) -> None:
        """A model that has no columns yet takes those of the first set that it meets."""
        with self.lock:
            model = self.model
            if not model.schema.columns:
                for warning in check_text_columns(samples.schema):
                    if model.params.verbosity:
                        warn(warning)
                params = model.params
                schema = replace(
                    samples.weighed_schema(), sparse_absent=params.sparse_absent, open_ended=False
                )
                self._set_intercept(given_intercept(params, count_outputs(params, samples.targets)), params)
                model.schema = compatibility.without_marker(schema) if params.xgboost_compatible else schema

    def set_schema(self, schema: Schema) -> None:
        with self.lock:
            self.model.schema = schema
            self._bindings.clear()

    def set_params(self, params: Params) -> None:
        if params.objective not in OBJECTIVES:
            raise HornbeamError(
                f"Unknown objective {params.objective!r}.{suggestion(params.objective, OBJECTIVES)}"
            )
        with self.lock:
            model, old = self.model, vars(self.model.params)
            changed = {name for name, value in vars(params).items() if value != old[name]} - {"learning_rate"}
            for name in params.eval_metric if "eval_metric" in changed else ():
                read_metric_name(name)
            if model.forest.trees and changed:
                check_outputs(params, model.outputs)
            if "xgboost_compatible" in changed and params.xgboost_compatible:
                self._become_compatible(params)
            restarts = "base_score" in changed or ("objective" in changed and not model.forest.trees)
            if restarts and model.schema.columns:
                self._set_intercept(given_intercept(params, model.outputs), params)
            model.params = params
            self.new_settings |= changed
            if "sparse_absent" in changed:
                self.set_schema(replace(model.schema, sparse_absent=params.sparse_absent))
            if "objective" in changed:
                model.objective_state = {} if model.shift is None else {SHIFT: model.shift}
            if "process_type" in changed:
                self._revisited = None
            if "nthread" in changed or "device" in changed:
                self.release()
            for binding in self._bindings.values() if changed else ():
                binding.session = binding.measures = None

    def _become_compatible(self, params: Params) -> None:
        model = self.model
        if model.forest.trees:
            compatibility.check_trees(model)
        self.set_schema(compatibility.without_marker(model.schema))
        if not model.forest.trees and model.schema.columns:
            self._set_intercept(model.intercept, params)

    def _set_intercept(self, intercept: Array, params: Params) -> None:
        if params.xgboost_compatible:
            intercept = float32_intercept(intercept, params)
        if not np.array_equal(intercept, self.model.intercept):
            self.model.intercept = intercept
            self._bindings.clear()

    def add_round(self, samples: Samples, derivatives: Derivatives | None = None) -> None:
        """If this fails or is interrupted, the model keeps exactly its finished rounds."""
        with self.lock:
            model = self.model
            try:
                binding = self._bindings.get(samples)
                session = None if binding is None else binding.session
                if session is None or (session.objective is None) == (derivatives is None):
                    session = self._open_session(samples, built_in=derivatives is None)
                if self._revisited is None:
                    session.grow(derivatives)
                else:
                    session.revisit(self._revisited, derivatives)
            except BaseException:
                model.forest = model.forest.take(range(model.forest.rounds))
                if self._revisited is not None and not model.forest.trees:
                    model.forest, self._revisited = self._revisited, None
                self.release()
                raise

    def _open_session(self, samples: Samples, built_in: bool) -> "Session":
        from hornbeam.boosting.session import session_type

        if not samples.targets.count_all_rows():
            raise HornbeamError("The training data has no rows.")
        self.meet(samples)
        model = self.model
        objective = make_objective(model.params, samples.targets) if built_in else None
        self._settle_intercept(samples, objective)
        warn_of_ineffective(self.new_settings, model, samples, objective, self._metric_names())
        self.new_settings = set()
        if (schema := extend_schema(model.schema, samples.weighed_schema())) is not model.schema:
            self.set_schema(schema)
        if model.params.process_type == "update" and self._revisited is None:
            self._revisited, model.forest = model.forest, Forest()
        for other in self._bindings.values():
            other.session = None  # its objective would miss what this one learns
        binding = self._binding(samples)
        margins, weights = (
            binding.margins,
            samples.targets.weights if objective is None else objective.weights,
        )
        if weights is not None and not weights.all():
            # Bins ignore rows of no weight, so the grower may send those another way than a prediction does.
            margins = running_margins(model, binding.samples, binding.team)
        binding.session = session_type(model.params)(model, binding.samples, margins, objective, binding.team)
        for name in STOPPING_ATTRIBUTES:
            model.attributes.pop(name, None)
        return binding.session

    def _settle_intercept(self, samples: Samples, objective: Objective | None) -> None:
        model, params = self.model, self.model.params
        outputs = count_outputs(params, samples.targets)
        if objective is not None and objective.outputs != outputs:
            raise HornbeamError(
                f"num_class={params.num_class} needs a multi: objective, not {params.objective}."
            )
        if model.forest.trees or self._revisited is not None:
            if outputs != model.outputs and (objective is not None or samples.targets.labels is not None):
                raise HornbeamError(
                    f"The model has {model.outputs} outputs, but this training has {outputs}."
                )
        elif objective is not None and params.boost_from_average:
            self._set_intercept(objective.intercept(self._team_for(samples, outputs)), params)
        elif outputs != model.outputs:
            self._set_intercept(given_intercept(params, outputs), params)

    def _team_for(self, samples: Samples, outputs: int) -> Team:
        """Sets share the largest team that any of them can keep busy."""
        from hornbeam.tree.grower import useful_threads

        useful = useful_threads(samples.targets.rows, samples.schema.columns, outputs)
        size = thread_count(requested_threads(self.model.params.nthread), useful)
        if self._team is None or self._team.size < size:
            self._team = Team(size)
        return self._team

    def _binding(self, samples: Samples) -> Binding:
        binding = self._bindings.get(samples)
        if binding is None:
            self.meet(samples)
            equal, team = replace(samples), self._team_for(samples, self.model.outputs)
            binding = self._bindings[samples] = Binding(equal, team, running_margins(self.model, equal, team))
        return binding

    def evaluate(self, samples: Samples) -> list[tuple[str, float]]:
        with self.lock:
            if samples not in self._bindings:
                warn_of_unseen_levels(samples, self.model.schema)
            binding = self._binding(samples)
            model, margins = self.model, binding.margins.catch_up(self.model.forest)
            if binding.measures is None:
                metrics = [
                    make_metric(name, model.params, samples.targets, model.outputs, binding.team)
                    for name in self._metric_names()
                ]
                binding.measures = [(metric.name, metric.bind(margins)) for metric in metrics]
            return [(name, measure()) for name, measure in binding.measures]

    def _metric_names(self) -> tuple[str, ...]:
        params = self.model.params
        if params.eval_metric or params.disable_default_eval_metric:
            return params.eval_metric
        return (self.default_metric(),)

    def default_metric(self) -> str:
        return OBJECTIVES[self.model.params.objective].metric_for(self.model.params)

    def known_margins(self, samples: Samples) -> Array | None:
        """`(rows, outputs)`, for a set that training or evaluation already follows."""
        if samples not in self._bindings:
            return None
        with self.lock:
            return self._binding(samples).margins.catch_up(self.model.forest).T.copy()

    def checkpoint(self) -> Checkpoint:
        forest, state = self.model.forest, self.model.objective_state
        return Checkpoint(forest, forest.rounds, {name: array.copy() for name, array in state.items()})

    def rewind(self, checkpoint: Checkpoint) -> None:
        with self.lock:
            self.model.forest = checkpoint.forest.take(range(checkpoint.rounds))
            self.model.objective_state = checkpoint.objective_state
            self._bindings.clear()


_LEARNERS: WeakSet[Learner] = WeakSet()


def _recover_from_fork() -> None:
    # A thread that the child lacks may have held a lock, in the middle of a round.
    for learner in _LEARNERS:
        learner._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_recover_from_fork)
