"""Hooks that run around each round of `train`, `cv` and an estimator's `fit`."""

import math
import os
import pickle
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from hornbeam.boosting.direction import is_higher_better
from hornbeam.boosting.learner import Checkpoint
from hornbeam.core import Booster, DMatrix
from hornbeam.core.arguments import keywords_by_position, whole_number
from hornbeam.core.booster import learner_of, scores_of
from hornbeam.errors import HornbeamError, suggestion
from hornbeam.model.files import write_atomically

__all__ = [
    "CallbackContainer",
    "EarlyStopping",
    "EvaluationMonitor",
    "LearningRateScheduler",
    "TrainingCallback",
    "TrainingCheckPoint",
]

Score: TypeAlias = float | tuple[float, float]  # under `cv`, the folds' mean and standard deviation
History: TypeAlias = dict[str, dict[str, list[Any]]]  # evaluation set -> metric -> a score for each round

HOOKS = ("before_training", "after_training", "before_iteration", "after_iteration")


class TrainingCallback:
    """The hooks. Any object that has all four will do. `model` is a Booster, or under `cv` all the folds."""

    EvalsLog: TypeAlias = History

    def __init__(self) -> None:
        pass

    def before_training(self, model: Any) -> Any:
        return model

    def after_training(self, model: Any) -> Any:
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: History) -> bool:
        """Return true to stop before this round."""
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: History) -> bool:
        """Return true to make this round the last."""
        return False


class CallbackContainer:
    """Evaluates after each round, keeps the history, and runs callbacks in order."""

    def __init__(
        self,
        callbacks: Sequence[TrainingCallback],
        metric: Callable[..., Any] | None = None,
        output_margin: bool = True,
        is_cv: bool = False,
    ) -> None:
        for callback in callbacks:
            if isinstance(callback, type) or not all(hasattr(callback, hook) for hook in HOOKS):
                raise TypeError(f"A callback must be an instance of a TrainingCallback, not {callback!r}.")
        if metric is not None and not callable(metric):
            raise TypeError(f"A custom metric must be a function, not {metric!r}. Names go in eval_metric.")
        self.callbacks = list({id(callback): callback for callback in callbacks}.values())
        self.metric = metric
        self.is_cv = is_cv
        self.history: History = {}
        self._output_margin = output_margin

    def before_training(self, model: Any) -> Any:
        self.history = {}
        return self._pass_through("before_training", model)

    def after_training(self, model: Any) -> Any:
        return self._pass_through("after_training", model)

    def before_iteration(
        self, model: Any, epoch: int, dtrain: DMatrix | None, evals: Sequence[tuple[DMatrix, str]] | None
    ) -> bool:
        return any(callback.before_iteration(model, epoch, self.history) for callback in self.callbacks)

    def after_iteration(
        self, model: Any, epoch: int, dtrain: DMatrix | None, evals: Sequence[tuple[DMatrix, str]] | None
    ) -> bool:
        if self.is_cv:
            record_scores(self.history, model.mean_scores(self.metric, self._output_margin))
        elif evals:
            record_scores(self.history, scores_of(model, evals, self.metric, self._output_margin))
        # Every callback sees the last round too, whichever of them stops it.
        stops = [callback.after_iteration(model, epoch, self.history) for callback in self.callbacks]
        return any(stops)

    def _pass_through(self, hook: str, model: Any) -> Any:
        for callback in self.callbacks:
            model = getattr(callback, hook)(model)
            if not hasattr(model, "num_boosted_rounds"):
                raise TypeError(f"{type(callback).__name__}.{hook} must return the model, not {model!r}.")
        return model


class LearningRateScheduler(TrainingCallback):
    """Sets the learning rate after each round, so entry `i` serves round `i + 1`."""

    def __init__(self, learning_rates: Callable[[int], float] | Sequence[float]) -> None:
        if not callable(learning_rates) and not hasattr(learning_rates, "__len__"):
            raise TypeError(f"learning_rates must be a function or a sequence, not {learning_rates!r}.")
        self.learning_rates = learning_rates

    def after_iteration(self, model: Any, epoch: int, evals_log: History) -> bool:
        rates = self.learning_rates
        if not callable(rates) and epoch >= len(rates):
            raise HornbeamError(f"learning_rates has {len(rates)} entries, too few for {epoch + 1} rounds.")
        model.set_param("learning_rate", rates(epoch) if callable(rates) else rates[epoch])
        return False


class EarlyStopping(TrainingCallback):
    """Stops after `rounds` rounds in which a score has not improved by more than `min_delta`.

    It watches the last metric of the last evaluation set unless told otherwise. The model is cut at the best
    round, unless `save_best` is False.
    """

    @keywords_by_position
    def __init__(
        self,
        *,
        rounds: int,
        metric_name: str | None = None,
        data_name: str | None = None,
        maximize: bool | None = None,
        save_best: bool | None = None,
        min_delta: float = 0.0,
    ) -> None:
        if not 0 <= min_delta < math.inf:
            raise HornbeamError(f"min_delta must be finite and at least 0, not {min_delta!r}.")
        self.rounds = whole_number("The number of early stopping rounds", rounds, 0)
        self.metric_name = metric_name
        self.data = data_name
        self.maximize = maximize
        self.save_best = save_best
        self._min_delta = min_delta
        self._forget()

    def _forget(self) -> None:
        self.current_rounds = 0
        self.stopping_history: History = {}  # the watched score of each round
        self.best_scores: History = {}  # those that were the best so far
        self._sign = 0
        self._best_score = math.nan
        self._best_rounds = 0
        self._checkpoints: list[Checkpoint] = []  # of each Booster, at the best round

    def before_training(self, model: Any) -> Any:
        self._forget()
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: History) -> bool:
        data, metric, score = self._watched(evals_log)
        record_scores(self.stopping_history, [(data, metric, score)])
        if not self._sign:
            self._sign = 1 if (is_higher_better(metric) if self.maximize is None else self.maximize) else -1
        if not self._best_rounds or self._sign * (score - self._best_score) > self._min_delta:
            self._best_score, self._best_rounds = score, model.num_boosted_rounds()
            self._checkpoints = [learner_of(booster).checkpoint() for booster in _boosters_in(model)]
            record_scores(self.best_scores, [(data, metric, score)])
            self.current_rounds = 0
        else:
            self.current_rounds += 1
        model.best_iteration, model.best_score = self._best_rounds - 1, self._best_score
        return self.current_rounds >= max(self.rounds, 1)

    def after_training(self, model: Any) -> Any:
        if self._checkpoints and self.save_best in (None, True):
            for booster, checkpoint in zip(_boosters_in(model), self._checkpoints, strict=True):
                learner_of(booster).rewind(checkpoint)
                booster.set_attr(best_iteration=model.best_iteration, best_score=model.best_score)
        self._checkpoints = []
        return model

    def _watched(self, evals_log: History) -> tuple[str, str, float]:
        if not evals_log:
            raise HornbeamError("Early stopping needs an evaluation set with at least one metric.")
        data = _chosen("evaluation set", self.data, evals_log)
        metric = _chosen("metric", self.metric_name, evals_log[data])
        score = evals_log[data][metric][-1]
        score = score[0] if isinstance(score, tuple) else score
        if math.isnan(score):
            raise HornbeamError(f"Early stopping cannot follow {metric} on {data!r}, because it is NaN.")
        return data, metric, score


def _boosters_in(model: Any) -> list[Booster]:
    return [fold.bst for fold in model.cvfolds] if hasattr(model, "cvfolds") else [model]


def record_scores(history: History, scores: Iterable[tuple[str, str, Score]]) -> None:
    """Append each `(evaluation set, metric, score)` to a history."""
    for data, metric, score in scores:
        history.setdefault(data, {}).setdefault(metric, []).append(score)


def _chosen(kind: str, name: str | None, known: dict[str, Any]) -> str:
    if not name:
        return next(reversed(known))
    if name not in known:
        raise HornbeamError(
            f"Early stopping found no {kind} {name!r} in {list(known)}.{suggestion(name, known)}"
        )
    return name


class EvaluationMonitor(TrainingCallback):
    """Logs the scores of every `period`-th round, and of the last. Only rank 0 exists in one process."""

    def __init__(
        self,
        rank: int = 0,
        period: int = 1,
        show_stdv: bool = False,
        logger: Callable[[str], None] | None = None,
    ) -> None:
        self.printer_rank = rank
        self.period = whole_number("period", period, 1)
        self.show_stdv = show_stdv
        self._logger = logger
        self._unlogged: tuple[int, History] | None = None

    def after_iteration(self, model: Any, epoch: int, evals_log: History) -> bool:
        if evals_log and self.printer_rank == 0:
            self._unlogged = epoch, evals_log
            if epoch % self.period == 0:
                self._log()
        return False

    def after_training(self, model: Any) -> Any:
        self._log()
        return model

    def _log(self) -> None:
        if self._unlogged is None:
            return
        (epoch, history), self._unlogged = self._unlogged, None
        line = f"[{epoch}]" + "".join(
            f"\t{data}-{metric}:{self._format(scores[-1])}"
            for data, metrics in history.items()
            for metric, scores in metrics.items()
        )
        if self._logger is None:
            print(line, flush=True)
        else:
            self._logger(line + "\n")

    def _format(self, score: Score) -> str:
        if not isinstance(score, tuple):
            return f"{score:.5f}"
        return f"{score[0]:.5f}+{score[1]:.5f}" if self.show_stdv else f"{score[0]:.5f}"


class TrainingCheckPoint(TrainingCallback):
    """Every `interval` rounds, writes `<name>_<round>.ubj` (or `.pkl`) in `directory`."""

    default_format = "ubj"

    def __init__(
        self,
        directory: str | os.PathLike[str],
        name: str = "model",
        as_pickle: bool = False,
        interval: int = 100,
    ) -> None:
        self._directory = Path(directory)
        self._name = name
        self._as_pickle = as_pickle
        self._interval = whole_number("interval", interval, 1)

    def before_training(self, model: Any) -> Any:
        self._directory.mkdir(parents=True, exist_ok=True)
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: History) -> bool:
        if epoch and epoch % self._interval == 0:
            stem = f"{self._name}_{model.num_boosted_rounds() - 1}"
            if self._as_pickle:
                write_atomically(self._directory / f"{stem}.pkl", pickle.dumps(model))
            else:
                model.save_model(self._directory / f"{stem}.{self.default_format}")
        return False
