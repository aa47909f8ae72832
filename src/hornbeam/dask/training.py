"""Training on a cluster.

The client runs the ordinary loop and its callbacks, and holds the model. The workers only do one round at a
time, so after a loss any workers can take over from the last round that the client has.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from distributed import Client

from hornbeam.boosting.dropout import has_dropout
from hornbeam.callback import CallbackContainer, History, TrainingCallback, record_scores
from hornbeam.config import get_config, requested_threads
from hornbeam.core import Booster
from hornbeam.core.arguments import keywords_by_position, whole_number
from hornbeam.core.booster import learner_of, verbosity_of
from hornbeam.dask.matrix import DaskDMatrix, client_or_default
from hornbeam.dask.member import RoundRequest, RoundResult, WorkerJob
from hornbeam.dask.worker_group import WorkerGroup, WorkerLost
from hornbeam.errors import HornbeamError, warn, warning_once
from hornbeam.model.forest import Forest
from hornbeam.model.model import STOPPING_ATTRIBUTES, Model
from hornbeam.objective import TreeObjective
from hornbeam.params import Params
from hornbeam.training.loop import run_rounds, with_built_ins
from hornbeam.tree.weights import MAX_ROWS


@dataclass(frozen=True)
class Config:
    """How long training persists when workers are lost or stall."""

    retry: int = 5  # new starts in a row that finish no round
    # Seconds in which a worker must answer, or Dask compute some lost partition again. By default, the
    # scheduler drops a frozen worker sooner, and training goes on without it.
    timeout: float = 900


class TrainReturnT(TypedDict):
    booster: Booster
    history: History


class _Rounds:
    """Adds rounds to a model, with one crew after another if need be."""

    def __init__(
        self, client: Client, matrices: list[tuple[DaskDMatrix, bool]], job: WorkerJob, config: Config
    ) -> None:
        self._client, self._matrices, self._job, self._config = client, matrices, job, config
        self._group: WorkerGroup | None = None
        self._known: tuple[object, ...] = ()  # of the workers' model
        self._params: Params | None = None

    def advance(self, model: Model, epoch: int | None) -> list[tuple[str, str, float]]:
        for _ in range(self._config.retry + 1):
            try:
                report = self._ask(model, epoch)
            except WorkerLost:
                if error := self.dismiss():
                    raise error from None
                continue
            _apply(report, model)
            self._known, self._params = _identity(model), model.params
            for warning in report.warnings:
                warn(str(warning), type(warning))
            return report.scores
        raise HornbeamError(f"A worker was lost in each of {self._config.retry + 1} attempts at one round.")

    def _ask(self, model: Model, epoch: int | None) -> RoundResult:
        if self._group is None:
            self._group, self._known = WorkerGroup(self._client, self._matrices, self._config.timeout), ()
            self._group.start(self._job)
        if _identity(model) != self._known:
            return self._group.ask(RoundRequest(model, None, epoch))
        return self._group.ask(
            RoundRequest(None, None if model.params is self._params else model.params, epoch)
        )

    def dismiss(self) -> BaseException | None:
        group, self._group = self._group, None
        return None if group is None else group.dismiss()


def _identity(model: Model) -> tuple[object, ...]:
    """It changes if a callback alters the trees."""
    return model.forest.version, model.forest.rounds


def _apply(report: RoundResult, model: Model) -> None:
    model.schema = model.schema if report.schema is None else report.schema
    model.intercept, model.objective_state = report.intercept, report.objective_state
    model.training_input = report.training_input
    if report.scales is not None:  # a new forest, since early stopping may hold the old one
        trees = model.forest.trees + report.trees
        model.forest = Forest(trees, [*model.forest.round_starts, len(trees)], report.scales)
    elif report.trees:
        model.forest.add_round(report.trees)


@keywords_by_position
def train(
    client: Client | None,
    params: Any,
    dtrain: DaskDMatrix,
    num_boost_round: int = 10,
    *,
    evals: Iterable[tuple[DaskDMatrix, str]] | None = None,
    obj: Callable[..., Any] | None = None,
    early_stopping_rounds: int | None = None,
    xgb_model: Any = None,
    verbose_eval: bool | int | None = True,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: Callable[..., Any] | None = None,
    coll_cfg: Config | None = None,
    maximize: bool | None = None,
) -> TrainReturnT:
    """`hornbeam.train` on the workers that hold the data. Gives the `booster` and its `history`.

    Callbacks run here, `obj` on each worker's rows, and `custom_metric` on one worker with all the labels.
    After an error or Ctrl-C, the finished rounds are in the exception's `booster`.
    """
    pairs, booster = _checked_evals(evals), Booster(params, model_file=xgb_model)
    settings, hooks = (
        learner_of(booster).model.params,
        with_built_ins(callbacks, verbose_eval, early_stopping_rounds, maximize),
    )
    container = CallbackContainer(hooks, metric=custom_metric)
    _check_task(dtrain, settings, obj)
    matrices = list(dict.fromkeys([dtrain, *(data for data, _ in pairs)]))
    rereads = settings.tree_method == "approx" or has_dropout(settings)
    numbered = [(matrices.index(data), name) for data, name in pairs]
    job = WorkerJob(
        evals=numbered,
        obj=obj,
        custom_metric=custom_metric,
        nthread=max(requested_threads(settings.nthread), 0),
        verbosity=get_config()["verbosity"],
        new_settings=frozenset(learner_of(booster).new_settings),
    )
    rounds = _Rounds(
        client_or_default(client),
        [(data, rereads or data is not dtrain) for data in matrices],
        job,
        _read_config(coll_cfg),
    )

    def add_round(booster: Booster, epoch: int) -> None:
        if epoch == 0:
            booster.set_attr(**dict.fromkeys(STOPPING_ATTRIBUTES))
        record_scores(container.history, rounds.advance(learner_of(booster).model, epoch))

    try:
        rounds.advance(learner_of(booster).model, None)
        with verbosity_of(booster), warning_once():  # new workers would say it all again
            booster = run_rounds(booster, num_boost_round, container, add_round)
    except BaseException as error:
        if finished := booster.num_boosted_rounds():
            vars(error).update(booster=booster.copy(), history=container.history)
            error.add_note(f"The {finished} finished rounds are in this exception's `booster`.")
        raise
    finally:
        rounds.dismiss()
    return {"booster": booster.copy(), "history": container.history}


def _checked_evals(evals: Iterable[tuple[DaskDMatrix, str]] | None) -> list[tuple[DaskDMatrix, str]]:
    pairs = list(evals or ())
    for pair in pairs:
        match pair:
            case [DaskDMatrix(), str()]:
                continue
        raise TypeError(f"evals must hold (DaskDMatrix, name) pairs, not {pair!r}.")
    if len(set(names := [name for _, name in pairs])) < len(names):
        raise HornbeamError(f"Each evaluation set needs a name of its own, but the names are {names}.")
    return pairs


def _check_task(dtrain: DaskDMatrix, params: Params, obj: Any) -> None:
    if not isinstance(dtrain, DaskDMatrix):
        raise TypeError(f"dtrain must be a DaskDMatrix, not a {type(dtrain).__name__}.")
    if dtrain.num_row() > MAX_ROWS:
        raise HornbeamError(f"The data has {dtrain.num_row():,} rows; the limit is {MAX_ROWS:,}.")
    if dtrain.max_bin not in (None, params.max_bin):
        raise HornbeamError(
            f"The DaskQuantileDMatrix has max_bin={dtrain.max_bin}, but training has {params.max_bin}."
        )
    if params.process_type == "update":
        raise HornbeamError("process_type='update' needs the rows in one process.")
    if isinstance(obj, TreeObjective) and type(obj).split_grad is not TreeObjective.split_grad:
        raise HornbeamError("An objective with split_grad needs the rows in one process.")


def _read_config(given: Any) -> Config:
    """XGBoost's own class will do too."""
    settings = {name: value for name, value in vars(given or Config()).items() if value is not None}
    for name in settings.keys() - {"retry", "timeout"}:
        raise HornbeamError(f"coll_cfg takes no {name}: there is no tracker, and no port besides Dask's own.")
    config = Config(**settings)
    if not config.timeout > 0:
        raise HornbeamError(f"timeout must be above 0, not {config.timeout!r}.")
    return Config(whole_number("retry", config.retry, 0), config.timeout)
