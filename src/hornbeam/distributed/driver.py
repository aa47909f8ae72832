"""The driver of a distributed training, which runs the ordinary loop and its callbacks, and holds the model.

The workers only do one round at a time, so after a loss any workers can take over from the last round that
the driver has.
"""

from collections.abc import Callable
from typing import Protocol

from hornbeam.boosting.dropout import has_dropout
from hornbeam.callback import CallbackContainer, record_scores
from hornbeam.config import get_config, requested_threads
from hornbeam.core import Booster
from hornbeam.core.arguments import CustomMetric, CustomObjective
from hornbeam.core.booster import learner_of, verbosity_of
from hornbeam.distributed.worker import RoundRequest, RoundResult, WorkerSetup
from hornbeam.errors import HornbeamError, warn, warning_once
from hornbeam.model.forest import Forest
from hornbeam.model.model import STOPPING_ATTRIBUTES, Model
from hornbeam.objective import TreeObjective
from hornbeam.params import Params
from hornbeam.training.loop import leave_in, run_rounds
from hornbeam.tree.weights import MAX_ROWS


class WorkerLost(Exception):
    """The attempt is over, and another may succeed."""


class Attempt(Protocol):
    """One set of workers, as a launcher shows it to the driver. `start` and `ask` may raise WorkerLost."""

    def start(self) -> None:
        """Have every worker run `serve_rounds`."""

    def ask(self, request: RoundRequest) -> RoundResult:
        """Send a request to rank 0, and wait for its reply."""

    def dismiss(self) -> BaseException | None:
        """Release every worker. Gives the error of one that raised any."""


def worker_setup(
    booster: Booster,
    rows: int,
    evals: list[tuple[int, str]],
    obj: CustomObjective | None,
    custom_metric: CustomMetric | None,
) -> WorkerSetup:
    """The workers' setup for training on `rows` rows in all, or an error if it cannot be distributed."""
    learner = learner_of(booster)
    params = learner.model.params
    if rows > MAX_ROWS:
        raise HornbeamError(f"The data has {rows:,} rows; the limit is {MAX_ROWS:,}.")
    if params.process_type == "update":
        raise HornbeamError("process_type='update' needs the rows in one process.")
    if isinstance(obj, TreeObjective) and type(obj).split_grad is not TreeObjective.split_grad:
        raise HornbeamError("An objective with split_grad needs the rows in one process.")
    return WorkerSetup(
        evals=evals,
        obj=obj,
        custom_metric=custom_metric,
        nthread=max(requested_threads(params.nthread), 0),
        verbosity=get_config()["verbosity"],
        rereads_dtrain=params.tree_method == "approx" or has_dropout(params),
        new_settings=frozenset(learner.new_settings),
    )


class Driver:
    """Adds the workers' rounds to a model. If a worker is lost, it makes up to `retry` new attempts."""

    def __init__(self, new_attempt: Callable[[], Attempt], retry: int) -> None:
        self._new_attempt = new_attempt
        self._retry = retry
        self._attempt: Attempt | None = None
        # What the workers have. A callback may alter the driver's trees or parameters.
        self._forest_state: tuple[object, int] | None = None
        self._params: Params | None = None

    def train(self, booster: Booster, rounds: int, container: CallbackContainer) -> Booster:
        """The trained Booster. Any exception carries the finished rounds and their history."""

        def add_round(booster: Booster, epoch: int) -> None:
            if epoch == 0:
                booster.set_attr(**dict.fromkeys(STOPPING_ATTRIBUTES))
            record_scores(container.history, self._advance(learner_of(booster).model, epoch).scores)

        try:
            self._advance(learner_of(booster).model, None)
            with verbosity_of(booster), warning_once():  # new workers would say it all again
                booster = run_rounds(booster, rounds, container, add_round)
        except BaseException as error:
            if booster.num_boosted_rounds():
                leave_in(error, booster.copy())
                vars(error)["history"] = container.history
            raise
        finally:
            self._dismiss()
        return booster.copy()  # which has no settings left to warn of

    def _advance(self, model: Model, epoch: int | None) -> RoundResult:
        """Have the workers do a round, and apply it to `model`."""
        for _ in range(self._retry + 1):
            try:
                result = self._ask(model, epoch)
            except WorkerLost:
                if error := self._dismiss():
                    raise error from None
                continue
            _apply(result, model)
            self._forest_state = model.forest.version, model.forest.rounds
            self._params = model.params
            for warning in result.warnings:
                warn(str(warning), type(warning))
            return result
        raise HornbeamError(f"A worker was lost in each of {self._retry + 1} attempts at one round.")

    def _ask(self, model: Model, epoch: int | None) -> RoundResult:
        if self._attempt is None:
            self._forest_state = None
            self._attempt = self._new_attempt()
            self._attempt.start()
        if (model.forest.version, model.forest.rounds) != self._forest_state:
            return self._attempt.ask(RoundRequest(model=model, params=None, epoch=epoch))
        params = None if model.params is self._params else model.params
        return self._attempt.ask(RoundRequest(model=None, params=params, epoch=epoch))

    def _dismiss(self) -> BaseException | None:
        attempt, self._attempt = self._attempt, None
        return None if attempt is None else attempt.dismiss()


def _apply(result: RoundResult, model: Model) -> None:
    if result.schema is not None:
        model.schema = result.schema
    model.intercept = result.intercept
    model.objective_state = result.objective_state
    model.training_input = result.training_input
    if result.scales is not None:  # a new forest, since early stopping may hold the old one
        trees = model.forest.trees + result.trees
        model.forest = Forest(trees, [*model.forest.round_starts, len(trees)], result.scales)
    elif result.trees:
        model.forest.add_round(result.trees)
