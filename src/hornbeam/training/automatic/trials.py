"""Short, fast trainings on folds, which compare settings and find where to stop."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hornbeam.boosting.direction import is_higher_better
from hornbeam.config import requested_threads
from hornbeam.core import Booster, DMatrix
from hornbeam.core.booster import learner_of, model_of, scores_of
from hornbeam.core.dmatrix import data_of
from hornbeam.data.pages.paged_table import in_memory
from hornbeam.params import Params, as_dict
from hornbeam.runtime import Array
from hornbeam.training.automatic.rules import Ladder, SearchPlan, Settings, rounded
from hornbeam.training.holdout import take
from hornbeam.training.progress import Progress

FASTEST_RATE, SLOWEST_RATE = 0.2, 0.05
ENOUGH_ROUNDS = 80  # a trial that is over much sooner learned too fast to judge by
MAX_ROUNDS = 250
STRIDE = 5  # rounds between scores
PATIENCE = 20
TRIAL_SUBSAMPLE = 0.8  # a high rate magnifies the noise of sampling, so trials draw more rows


class Fold(NamedTuple):
    """One division of the sample, into rows to train on and rows to score."""

    train: DMatrix
    held_out: DMatrix
    held_out_rows: Array

    @classmethod
    def of(cls, data: DMatrix, params: Params, train_rows: Array, held_out_rows: Array) -> "Fold":
        held_out = take(data, held_out_rows)
        targets = data_of(held_out).targets
        if params.scale_pos_weight not in (0, 1) and targets.query_starts is None:
            labels = held_out.get_label()
            weights = 1 if targets.weights is None else targets.weights
            if labels.shape == held_out_rows.shape:  # metrics leave this factor out, but training does not
                held_out.set_weight(weights * np.where(labels == 1, params.scale_pos_weight, 1))
        return cls(take(data, train_rows), held_out, held_out_rows)

    def margins(self, booster: Booster) -> Array:
        """The `(rows, outputs)` float64 margins of the held-out rows."""
        data, model = data_of(self.held_out), model_of(booster)
        table = in_memory(data.table_for(model))
        threads = requested_threads(model.params.nthread)
        return learner_of(booster).predictor.margins(table, None, data.targets.base_margin, threads)


@dataclass
class Trial:
    """One set of settings, trained on every fold."""

    settings: Settings
    rate: float
    boosters: list[Booster]  # one for each fold
    rounds: int = 0  # at which the loss was least
    loss: float = np.inf  # the folds' mean score, negated if more is better
    score: str = ""


@dataclass(kw_only=True)
class SettingsSearch:
    """A greedy search, which keeps a change of settings if it lowers the held-out loss enough."""

    params: Params
    plan: SearchPlan
    progress: Progress
    obj: Callable[..., Any] | None
    custom_metric: Callable[..., Any] | None
    folds: list[Fold] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    best: Trial | None = None
    spent: int = 0  # rounds, over all trials and folds

    def run(self, start: Settings, matters: list[list[Ladder]], min_rate: float) -> Trial:
        """Settle one matter after another, climbing a ladder for as long as that helps."""
        best = self.best = self._try(start, max(FASTEST_RATE, min_rate))
        slower = max(rounded(best.rate * best.rounds / ENOUGH_ROUNDS), SLOWEST_RATE, min_rate)
        if slower < 0.7 * best.rate:
            best = self.best = self._try(start, slower)
        for ladders in matters:
            before = best
            for ladder in ladders:
                for change in ladder:
                    if self.spent + best.rounds * len(self.folds) > self.plan.budget or not change:
                        break
                    trial = self._try(best.settings | change, best.rate)
                    if not trial.loss < best.loss - self.plan.min_saving * abs(best.loss):
                        break
                    best = self.best = trial
                if best is not before:
                    break
        return best

    def _try(self, settings: Settings, rate: float) -> Trial:
        """Train on every fold until the loss stops falling, and go back to the best round."""
        params = as_dict(self.params) | settings | {"learning_rate": rate}
        if "subsample" in settings:
            params["subsample"] = max(settings["subsample"], TRIAL_SUBSAMPLE)
        if self.obj is None:  # the loss itself is the steadiest guide, and is defined on any fold
            params |= {"eval_metric": None, "disable_default_eval_metric": None}
        trial = Trial(settings, rate, [Booster(params, [fold.train]) for fold in self.folds])
        self.trials.append(trial)
        for booster in trial.boosters:  # it is for the last training to warn of settings that cannot act
            learner_of(booster).new_settings.clear()
        checkpoints = []
        try:
            for rounds in range(STRIDE, MAX_ROUNDS + 1, STRIDE):
                metric, score = self._advance(trial)
                loss = -score if is_higher_better(metric) else score
                if loss < trial.loss or not trial.rounds:
                    trial.rounds, trial.loss = rounds, loss
                    trial.score = f"held-out {metric} {score:.5g}"
                    checkpoints = [learner_of(booster).checkpoint() for booster in trial.boosters]
                self.progress.note = (self.best or trial).score
                self.progress.show(f"Trying settings ({len(self.trials)})", rounds, MAX_ROUNDS, {})
                if rounds >= trial.rounds + max(PATIENCE, trial.rounds // 4):
                    break
        finally:
            for booster in trial.boosters:
                booster.reset()
        for booster, checkpoint in zip(trial.boosters, checkpoints, strict=True):
            learner_of(booster).rewind(checkpoint)
        return trial

    def _advance(self, trial: Trial) -> tuple[str, float]:
        """Add rounds to every fold, and give the metric's name and mean."""
        custom_metric = None if self.obj is None else self.custom_metric
        total = 0.0
        for booster, fold in zip(trial.boosters, self.folds, strict=True):
            for _ in range(STRIDE):
                booster.update(fold.train, booster.num_boosted_rounds(), self.obj)
            *_, (_, metric, score) = scores_of(booster, [(fold.held_out, "")], custom_metric, True)
            total += score
            self.spent += STRIDE
        return metric, total / len(self.folds)
